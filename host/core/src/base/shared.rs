//! Interns the strings that many objects repeat, such as a namespace, a label or a manager's fields.
//!
//! A fixed table remembers recent texts, so nothing has to be cleaned up, and a miss costs only a copy.

use std::hash::BuildHasher as _;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Deserializer};

use crate::base::fields::Text;

const SLOTS: u16 = 2048;
const MAX_LENGTH: usize = 4096;

static RECENT: [Mutex<Option<Arc<str>>>; SLOTS as usize] = [const { Mutex::new(None) }; SLOTS as usize];

pub fn shared(text: &str) -> Arc<str> {
    if text.is_empty() {
        return Arc::default();
    }
    let place = foldhash::fast::FixedState::default().hash_one(text) % u64::from(SLOTS);
    match RECENT[usize::try_from(place).unwrap_or_default()].lock() {
        Ok(mut slot) if text.len() <= MAX_LENGTH => {
            let known = slot.take().filter(|known| **known == *text);
            slot.insert(known.unwrap_or_else(|| text.into())).clone()
        }
        _ => text.into(),
    }
}

/// For `#[serde(deserialize_with)]`.
pub fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    Text::deserialize(deserializer).map(|text| shared(&text.0))
}
