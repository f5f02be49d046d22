//! Prometheus's text format, version 0.0.4.

use std::fmt::Write;

#[derive(Default)]
pub struct Text(pub String);

/// Spells labels as they stand between the braces.
pub fn labels<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    pairs.into_iter().map(|(name, value)| format!(r#"{name}="{}""#, escaped(value))).collect::<Vec<_>>().join(",")
}

impl Text {
    /// A metric with its series, each as its labels and its value. A name that ends in `_total` is a counter's.
    /// Without any series nothing is written.
    pub fn metric(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (impl AsRef<str>, f64)>) {
        for (index, (labels, value)) in series.into_iter().filter(|(_, value)| value.is_finite()).enumerate() {
            if index == 0 {
                let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
                let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
            }
            let _ = match labels.as_ref() {
                "" => writeln!(self.0, "{name} {value}"),
                labels => writeln!(self.0, "{name}{{{labels}}} {value}"),
            };
        }
    }

    /// A metric without labels.
    pub fn single(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.metric(name, help, value.map(|value| ("", value)));
    }
}
