//! Decides between plugins that claim the same objects.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::names::PluginName;

/// A unit's claim to some objects of a kind. Leases store these.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Claim {
    /// As `Ingress.networking.k8s.io`.
    pub kind: String,
    /// Empty for the objects that name no class.
    pub class: String,
}

pub type Claims = BTreeSet<Claim>;

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.class.as_str() {
            "" => write!(f, "the default class of {}", self.kind),
            class => write!(f, "class {class:?} of {}", self.kind),
        }
    }
}

/// A Lease's place in line; the least is the oldest. Every host reads the same values, so all agree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    /// The API server's timestamp, in whole seconds.
    pub created: String,
    /// The creating host's timestamp, in microseconds, to order Leases of one second.
    pub requested: String,
    pub name: String,
}

/// Another plugin's unit that has a Lease and wants to run.
#[derive(Clone, Debug)]
pub struct Rival {
    pub plugin: PluginName,
    pub claims: Claims,
    pub seniority: Seniority,
    /// Whether some host holds its Lease now.
    pub leading: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Clear,
    /// A younger rival must step down first.
    Wait,
    Refused {
        by: PluginName,
        claim: Claim,
    },
}

impl Verdict {
    /// The message for a unit that is refused.
    pub fn refusal(&self) -> Option<String> {
        let Self::Refused { by, claim } = self else { return None };
        Some(format!(
            "spec.classes: plugin \"{by}\" already has {claim}, and its Lease is older; take it out of one of the two manifests"
        ))
    }
}

/// Whether a unit may act on its claims. One without a Lease is younger than any rival.
pub fn judge(claims: &Claims, seniority: Option<&Seniority>, rivals: &[Rival]) -> Verdict {
    let contested = rivals.iter().filter_map(|rival| Some((rival, rival.claims.intersection(claims).next()?)));
    match contested.clone().min_by_key(|(rival, _)| &rival.seniority) {
        Some((oldest, claim)) if seniority.is_none_or(|own| oldest.seniority < *own) => {
            Verdict::Refused { by: oldest.plugin.clone(), claim: claim.clone() }
        }
        _ if contested.into_iter().any(|(rival, _)| rival.leading) => Verdict::Wait,
        _ => Verdict::Clear,
    }
}
