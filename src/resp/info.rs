//! Reads the text that `INFO` answers with.

use std::str::FromStr;

use super::view;

/// The `name:value` lines of `INFO`, or the `name=value` pairs of one line.
#[derive(Debug, Default)]
pub(crate) struct InfoFields<'a>(Vec<(&'a str, &'a str)>);

impl<'a> InfoFields<'a> {
    pub fn new(text: &'a str) -> Self {
        let lines = text.lines().filter_map(|line| line.split_once(':'));
        Self(lines.collect())
    }

    /// Reads a whole reply. An error has no fields.
    pub fn of_reply(reply: &'a [u8]) -> Self {
        let text = view::text(reply).filter(|_| !view::is_error(reply));
        // A path in one line need not be UTF-8, which must not hide the other lines.
        let lines = text.unwrap_or_default().split(|byte| *byte == b'\n');
        let fields = lines.filter_map(|line| str::from_utf8(line).ok()?.trim_end().split_once(':'));
        Self(fields.collect())
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        let field = self.0.iter().find(|(key, _)| *key == name);
        field.map(|(_, value)| *value)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    /// The pairs of each of the lines `slave0`, `slave1` and so on, for the prefix `slave`.
    pub fn numbered(&self, prefix: &str) -> impl Iterator<Item = Self> {
        self.0.iter().filter_map(move |(key, value)| {
            key.strip_prefix(prefix)?.parse::<u32>().ok()?;
            Some(Self::of_line(value))
        })
    }

    /// The pairs of the line `name`.
    pub fn pairs(&self, name: &str) -> Option<Self> {
        self.text(name).map(Self::of_line)
    }

    fn of_line(value: &'a str) -> Self {
        Self(
            value
                .split(',')
                .filter_map(|it| it.split_once('='))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_is_not_utf8_hides_no_other() {
        let fields = InfoFields::of_reply(b"$19\r\npath:\xff\r\nrun_id:r1\r\n\r\n");
        assert_eq!(fields.text("run_id"), Some("r1"));
        assert_eq!(InfoFields::of_reply(b"-role:master\r\n").text("role"), None);
    }

    #[test]
    fn only_numbered_lines_are_listed() {
        let fields = InfoFields::new("slave_priority:1\r\nslave0:ip=::1,port=7\r\n");
        let hosts: Vec<_> = fields.numbered("slave").map(|it| it.text("ip")).collect();
        assert_eq!(hosts, [Some("::1")]);
    }
}
