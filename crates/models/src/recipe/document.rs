//! Edits of a recipe in its TOML form.

use toml::{Table, Value};

use crate::{Error, Result};

/// The keys of the arrays of tables that are merged over a recipe.
const OVERLAY_KEYS: [&str; 2] = ["overrides", "alternatives"];

/// Merges `overlay` into `base`. Tables merge key by key, unless their `type` differs. `more_steps` are appended to
/// `steps`.
pub(super) fn merge(base: &mut Table, mut overlay: Table) {
    let more_steps = overlay.remove("more_steps");
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new))
                if new.get("type").is_none_or(|t| Some(t) == old.get("type")) =>
            {
                merge(old, new);
            }
            (_, value) => drop(base.insert(key, value)),
        }
    }
    match (base.get_mut("steps"), more_steps) {
        (Some(Value::Array(steps)), Some(Value::Array(more))) => steps.extend(more),
        (_, Some(more)) => drop(base.insert("steps".into(), more)),
        (_, None) => {}
    }
}

fn get_tables<'a>(document: &'a mut Table, key: &str) -> impl Iterator<Item = &'a mut Table> + use<'a> {
    document.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_table_mut)
}

/// The recipes nested in the learner: the members of a bagging or stacking ensemble, or the supervised recipe of open-set
/// detection.
pub(super) fn get_members(document: &mut Table) -> impl Iterator<Item = &mut Value> {
    let settings = document.get_mut("learner").and_then(Value::as_table_mut).into_iter().flatten();
    settings.flat_map(|(key, value)| match (key.as_str(), value) {
        ("members", Value::Array(members)) => &mut members[..],
        ("supervised", member) => std::slice::from_mut(member),
        _ => &mut [],
    })
}

/// Sets a dotted key, also in every overlay that would override it.
pub(super) fn set_key(document: &mut Table, key: &str, value: &Value) -> Result<()> {
    let path: Vec<&str> = key.split('.').collect();
    let mut found = set_in_table(document, &path, value, true);
    for list in OVERLAY_KEYS {
        for overlay in get_tables(document, list) {
            found |= set_in_table(overlay, &path, value, false);
            if let ["steps", rest @ ..] = &path[..] {
                found |= !rest.is_empty() && set_in_table(overlay, &[&["more_steps"], rest].concat(), value, false);
            }
        }
    }
    if found { Ok(()) } else { Err(Error::Recipe(format!("the recipe has no table that can hold `{key}`"))) }
}

fn set_in_table(table: &mut Table, path: &[&str], value: &Value, create: bool) -> bool {
    let [key, rest @ ..] = path else { return false };
    match (table.get_mut(*key), rest) {
        (None, _) if !create => false,
        (_, []) => {
            table.insert((*key).into(), value.clone());
            true
        }
        (Some(Value::Table(inner)), _) => set_in_table(inner, rest, value, create),
        (Some(Value::Array(items)), [selector, rest @ ..]) => {
            // An item is selected by its type, its name or its one-based index. `*` selects all.
            let is_selected = |index: usize, item: &Value| {
                [item.get("type"), item.get("name")].contains(&Some(&Value::from(*selector)))
                    || [&(index + 1).to_string(), "*"].contains(selector)
            };
            let selected = items.iter_mut().enumerate().filter(|(index, item)| is_selected(*index, item));
            selected
                .filter_map(|(_, item)| item.as_table_mut())
                .fold(false, |found, item| set_in_table(item, rest, value, true) | found)
        }
        (None, _) if *key == "steps" => false,
        _ => {
            let mut inner = Table::new();
            set_in_table(&mut inner, rest, value, true);
            table.insert((*key).into(), inner.into());
            true
        }
    }
}

pub(super) fn set_epochs(document: &mut Table, epochs: i64) {
    if document.get("learner").and_then(|learner| learner.get("type")?.as_str()) == Some("network") {
        // This cannot fail, because the `learner` table exists.
        set_key(document, "learner.epochs", &epochs.into()).ok();
    }
    get_members(document).filter_map(Value::as_table_mut).for_each(|member| set_epochs(member, epochs));
}
