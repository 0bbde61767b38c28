//! Tells which item of a list each item was before a module changed the list.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

/// The fields by which Kubernetes' own lists tell their items apart, other than `name`.
const KEYS: [&str; 11] =
    ["mountPath", "devicePath", "containerPort", "port", "ip", "uid", "topologyKey", "key", "host", "path", "type"];

/// A changed item could be a new one, or one of several old ones, and those have fields that the module's type lacks.
#[derive(Debug, PartialEq, Eq)]
pub struct Ambiguous;

/// A list as the API server sent it, as the module's type held it, and as the module left it.
pub struct Lists<'a> {
    pub original: &'a [Value],
    pub before: &'a [Value],
    pub after: &'a [Value],
}

fn name(item: &Value) -> Option<&str> {
    item["name"].as_str()
}

fn key(item: &Value) -> Option<String> {
    let field = KEYS.iter().find(|field| !item[field].is_null())?;
    Some(json!([name(item), field, item[field]]).to_string())
}

fn without_name(item: &Value) -> String {
    let fields = item.as_object().into_iter().flatten().filter(|(name, value)| *name != "name" && !value.is_null());
    json!(fields.collect::<Vec<_>>()).to_string()
}

/// Whether `original` has any value that `seen` lacks.
fn has_more(original: &Value, seen: &Value) -> bool {
    match original {
        Value::Object(fields) => fields.iter().any(|(name, field)| has_more(field, &seen[name])),
        Value::Array(items) => items.iter().enumerate().any(|(place, item)| has_more(item, &seen[place])),
        _ => seen.is_null() && !original.is_null(),
    }
}

impl Lists<'_> {
    /// For each item of `after`, its place in `before`: that of an equal item, of the only one with its key or name, or
    /// its own place if no item has moved. Only with `may_rename` can an item in place have another name.
    pub fn sources(&self, may_rename: bool) -> Result<Vec<Option<usize>>, Ambiguous> {
        let Self { original, before, after } = *self;
        let mut sources = vec![None; after.len()];
        let is_alike = |old: &[usize]| old.iter().all(|place| original[*place] == original[old[0]]);
        self.pair(&mut sources, |item| Some(item.to_string()), |old, new| old.len() <= new || is_alike(old));
        self.pair(&mut sources, key, |old, new| (old.len(), new) == (1, 1));
        self.pair(&mut sources, |item| name(item).map(Into::into), |old, new| (old.len(), new) == (1, 1));
        if before.len() == after.len() && sources.iter().enumerate().all(|(place, it)| it.is_none_or(|it| it == place))
        {
            for (place, source) in sources.iter_mut().enumerate() {
                *source = source.or((may_rename || name(&before[place]) == name(&after[place])).then_some(place));
            }
        }

        let gone = self.free(&sources).filter(|place| has_more(&original[*place], &before[*place]));
        let gone: Vec<&Value> = gone.map(|place| &before[place]).collect();
        let names: HashSet<_> = gone.iter().map(|item| name(item)).collect();
        let contents: HashSet<_> = gone.iter().map(|item| without_name(item)).collect();
        // An item is new for certain only if both its name and the rest of it are.
        let may_be_old = |item: &Value| {
            name(item).is_none()
                || names.contains(&None)
                || names.contains(&name(item))
                || contents.contains(&without_name(item))
        };
        let mut unpaired = after.iter().zip(&sources).filter(|(_, source)| source.is_none());
        if !gone.is_empty() && unpaired.any(|(item, _)| may_be_old(item)) { Err(Ambiguous) } else { Ok(sources) }
    }

    /// The places in `before` that are no item's source.
    fn free(&self, sources: &[Option<usize>]) -> impl Iterator<Item = usize> + use<> {
        let taken: HashSet<usize> = sources.iter().flatten().copied().collect();
        (0..self.before.len()).filter(move |place| !taken.contains(place))
    }

    /// Pairs the free items of each identity in their order, where `is_certain` of the old places and the new count.
    fn pair(
        &self,
        sources: &mut [Option<usize>],
        identity: impl Fn(&Value) -> Option<String>,
        is_certain: impl Fn(&[usize], usize) -> bool,
    ) {
        let mut groups = HashMap::<String, [Vec<usize>; 2]>::new();
        let old = self.free(sources).map(|place| (0, place, &self.before[place]));
        let new = self.after.iter().enumerate().filter(|(place, _)| sources[*place].is_none());
        for (side, place, item) in old.chain(new.map(|(place, item)| (1, place, item))) {
            if let Some(identity) = identity(item) {
                groups.entry(identity).or_default()[side].push(place);
            }
        }
        for [old, new] in groups.into_values().filter(|[old, new]| is_certain(old, new.len())) {
            for (old, new) in old.into_iter().zip(new) {
                sources[new] = Some(old);
            }
        }
    }
}
