//! Objects that are built in parts.

use serde_json::Value;

/// One object with the fields of several, in order.
pub fn joined(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = |object| if let Value::Object(fields) = object { Some(fields) } else { None };
    objects.into_iter().filter_map(fields).flatten().collect()
}
