//! Prometheus text for series that come and go, which the exporter cannot remove.
//!
//! Any string is safe as a label's value, and no two strings give the same one.

use std::fmt::{self, Display, Write};

/// The body of the response to one scrape.
pub(crate) struct Page(pub(super) String);

/// The metric whose series are being written.
pub(crate) struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Page {
    pub(crate) fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "counter", help)
    }

    pub(crate) fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }

    /// Fill it with [`Family::add_part`].
    pub(super) fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "histogram", help)
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { text: &mut self.0, name }
    }

    pub(crate) fn into_text(self) -> String {
        self.0
    }
}

impl Family<'_> {
    pub(crate) fn add(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        self.add_part("", labels, value);
    }

    /// Adds a series whose name has a suffix, as those of a histogram have.
    pub(super) fn add_part(
        &mut self,
        suffix: &str,
        labels: &[(&str, &dyn Display)],
        value: impl Display,
    ) {
        self.text.extend([self.name, suffix]);
        for (index, (name, label)) in labels.iter().enumerate() {
            self.text.extend([if index == 0 { "{" } else { "," }, name, "=\""]);
            let _ = write!(Escaped(self.text), "{label}");
            self.text.push('"');
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

/// Escapes a label value. The exporter's own function treats `\\` as already escaped, so it would
/// give two different group ids the same label.
struct Escaped<'a>(&'a mut String);

impl Write for Escaped<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            match character {
                '\n' => self.0.push_str(r"\n"),
                '\\' | '"' => self.0.extend(['\\', character]),
                _ => self.0.push(character),
            }
        }
        Ok(())
    }
}

#[test]
fn label_stays_text() {
    let mut page = Page(String::new());
    let mut family = page.gauge("m", "Help.");
    family.add(&[], 0.5);
    family.add(&[("a", &"é\"} 1\nup \\\\"), ("b", &7)], 2);
    let series = r#"m{a="é\"} 1\nup \\\\",b="7"} 2"#;
    assert_eq!(page.0, format!("# HELP m Help.\n# TYPE m gauge\nm 0.5\n{series}\n"));
}
