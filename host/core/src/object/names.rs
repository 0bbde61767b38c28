//! The names of plugins, classes and units, and every name in the cluster that derives from them.
//!
//! Derived names are stored in clusters, so a change to how they are made needs a migration.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::base::fingerprint::Fingerprint;
use crate::object::Id;

/// The label that names the plugin on its Leases, and on what `oarlock add --cluster` makes for it.
pub const PLUGIN_LABEL: &str = "oarlock.dev/plugin";

/// Declares a string type that can only hold what `$valid` accepts.
macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $valid:expr, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline, with = "String"))]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let valid: fn(&str) -> bool = $valid;
                if valid(text) {
                    Ok(Self(text.into()))
                } else {
                    Err(format!("{:?} is not {}", crate::base::text::shorten(text, 300), $what))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

checked_name!(
    /// A plugin's name. It fits a label value.
    PluginName,
    |text| text.len() <= 63 && is_dns_name(text),
    "a plugin name; use up to 63 lower-case letters, digits, '-' and '.'"
);

checked_name!(
    /// A name that splits a kind's objects between controllers, such as an ingress class.
    Class,
    |text| (1..=253).contains(&text.chars().count()) && !text.chars().any(|c| c.is_control() || c.is_whitespace()),
    "a class name; use 1 to 253 characters without spaces"
);

checked_name!(
    /// A controller's name within its module: up to 63 lower-case letters, digits and '-'.
    ControllerName,
    is_dns_label,
    "a controller name; use up to 63 lower-case letters, digits and '-'"
);

checked_name!(
    /// The name of a namespace.
    Namespace,
    is_dns_label,
    "a namespace; use up to 63 lower-case letters, digits and '-'"
);

checked_name!(
    /// The name of an object.
    ObjectName,
    is_dns_name,
    "an object's name; use up to 253 lower-case letters, digits, '-' and '.'"
);

checked_name!(
    /// Up to 32 lower-case letters, digits and '-'.
    ManagerSuffix,
    |text| text.len() <= 32 && is_dns_label(text),
    "a manager suffix; use up to 32 lower-case letters, digits and '-'"
);

checked_name!(
    /// A whole name of a field manager, which is not one of the host's.
    FieldManager,
    |text| (1..=128).contains(&text.len()) && !text.contains(char::is_control) && !text.starts_with("oarlock"),
    "a field manager; use 1 to 128 printable characters that don't start with \"oarlock\""
);

checked_name!(
    /// A module's SHA-256, as `sha256:HEX`.
    Digest,
    |text| text
        .strip_prefix("sha256:")
        .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))),
    "a digest; write sha256: and 64 lower-case hex digits"
);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(Sha256::digest(bytes))).into())
    }

    /// Enough hex digits to tell modules apart.
    pub fn short(&self) -> &str {
        &self.0["sha256:".len()..][..12]
    }
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub(crate) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// What a queue holds. A singleton's `id` is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub controller: ControllerName,
    pub id: Id,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.id.name.is_empty() { self.controller.fmt(f) } else { write!(f, "{}/{}", self.controller, self.id) }
    }
}

/// A plugin's per-class controllers for one class, or all its other controllers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct UnitId {
    pub plugin: PluginName,
    pub class: Option<Class>,
}

impl UnitId {
    /// The id under which the memory budget counts the loading of a plugin. No real unit has it.
    pub fn loading(plugin: &PluginName) -> Self {
        Self { plugin: plugin.clone(), class: Some(Class("".into())) }
    }

    /// The id under which the memory budget counts the workers that a unit keeps free for its idle controllers.
    pub fn reserve(&self) -> Self {
        Self { plugin: self.plugin.clone(), class: Some(Class(format!("{} reserve", self.class_text()).into())) }
    }

    /// The class, or `""` for a unit without one.
    pub fn class_text(&self) -> &str {
        self.class.as_ref().map_or("", Class::as_str)
    }

    /// The name of the unit's Lease, and the value of its stamp label.
    pub fn name(&self) -> String {
        slug_and_hash(&[(self.plugin.as_str(), 24), (self.class_text(), 20)])
    }

    pub fn names(&self, controller: &ControllerName) -> StoredNames {
        let name = slug_and_hash(&[(self.plugin.as_str(), 16), (self.class_text(), 14), (controller.as_str(), 14)]);
        StoredNames {
            unit: self.name(),
            controller: controller.clone(),
            finalizer: self.finalizer_prefix() + &finalizer_suffix(controller),
            base: format!("oarlock.dev/{name}"),
        }
    }

    /// Whether a finalizer belongs to this unit's class, or for a unit with no class, to any unit of the plugin. The
    /// name alone tells, so no manifest is needed.
    pub fn owns_finalizer(&self, finalizer: &str, controller: Option<&ControllerName>) -> bool {
        let is_of = |rest: &str, controller| rest.rsplit('.').next() == Some(&finalizer_suffix(controller));
        finalizer
            .strip_prefix(&self.finalizer_prefix())
            .is_some_and(|rest| controller.is_none_or(|name| is_of(rest, name)))
    }

    fn finalizer_prefix(&self) -> String {
        let class = self.class.as_ref().map(|class| slug_and_hash(&[(class.as_str(), 14)]) + ".");
        format!("{}.oarlock.dev/{}", self.plugin, class.unwrap_or_default())
    }
}

fn finalizer_suffix(controller: &ControllerName) -> String {
    slug_and_hash(&[(controller.as_str(), 14)])
}

/// What an object is to the key that writes it.
///
/// Each role has its own field manager. A child may be of the primary kind, and its fields must not make it look like a
/// primary that the controller has applied to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    Child,
    Other,
    Finalizer,
}

/// The names that one controller of one unit leaves on objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredNames {
    pub unit: String,
    pub controller: ControllerName,
    finalizer: String,
    base: String,
}

impl StoredNames {
    pub fn finalizer(&self) -> &str {
        &self.finalizer
    }

    /// Whether a finalizer is that of any controller which this unit has or once had.
    pub fn is_units_finalizer(&self, finalizer: &str) -> bool {
        let prefix = self.finalizer.strip_suffix(&finalizer_suffix(&self.controller)).unwrap_or(&self.finalizer);
        finalizer.strip_prefix(prefix).is_some_and(|rest| !rest.contains('.'))
    }

    pub fn manager(&self, role: Role, suffix: Option<&ManagerSuffix>) -> String {
        match suffix {
            Some(suffix) => format!("{}{}:{suffix}", self.base, role.tag()),
            None => format!("{}{}", self.base, role.tag()),
        }
    }

    /// Whether `manager` is one of this controller's, in any role.
    pub fn has_manager(&self, manager: &str) -> bool {
        manager.starts_with(&self.base)
    }

    /// Whether `manager` is this controller's in that role, with any suffix.
    pub fn is_manager(&self, role: Role, manager: &str) -> bool {
        let suffix = manager.strip_prefix(&self.base).and_then(|rest| rest.strip_prefix(role.tag()));
        suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with(':'))
    }
}

/// Whether some plugin applies its children under this field manager.
pub(crate) fn is_child_manager(manager: &str) -> bool {
    manager.starts_with("oarlock.dev/") && manager.contains(Role::Child.tag())
}

impl Role {
    fn tag(self) -> &'static str {
        match self {
            Self::Primary => "",
            Self::Child => "+child",
            Self::Other => "+other",
            Self::Finalizer => "+finalizer",
        }
    }
}

/// Lower-case letters and digits of `text`, with '-' for what lay between them, in at most `max` bytes.
pub fn slug(text: &str, max: usize) -> String {
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut slug = words.join("-").to_ascii_lowercase();
    slug.truncate(max);
    slug.trim_end_matches('-').to_owned()
}

/// A readable slug of each part, then a hash of the whole parts that keeps similar ones apart.
pub fn slug_and_hash(parts: &[(&str, usize)]) -> String {
    let mut words: Vec<String> = parts.iter().map(|(text, max)| slug(text, *max)).filter(|s| !s.is_empty()).collect();
    let hash = Fingerprint::of(parts.iter().map(|(text, _)| *text));
    words.push(hex::encode(&hash.bytes()[..8]));
    words.join("-")
}

/// The namespace of the Leases, outside a pod and unless one is named.
pub const DEFAULT_NAMESPACE: &str = "oarlock-system";
