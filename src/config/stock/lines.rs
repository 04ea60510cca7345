//! The lines of a `sentinel.conf`, handed out by directive until only the unused ones are left.

use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;

use crate::config::error::Error;
use crate::resp::split_inline;

#[derive(Clone)]
pub(super) struct Line {
    path: Rc<Path>,
    number: usize,
    /// In lower case, and two words if the first is `sentinel`.
    pub directive: String,
    pub arguments: Vec<String>,
}

impl Line {
    /// `None` for a blank line or a comment, which may be in any encoding.
    pub fn parse(path: &Rc<Path>, number: usize, text: &[u8]) -> Result<Option<Self>, Error> {
        if String::from_utf8_lossy(text).trim_start().starts_with('#') {
            return Ok(None);
        }
        let error = |cause| Error::new(path, Some(number), cause);
        let words = split_inline(text).ok_or_else(|| error("the quotes are unbalanced"))?;
        let words: Result<Vec<_>, _> = words.into_iter().map(String::from_utf8).collect();
        let mut words = words.map_err(|_| error("the line has bytes that are not UTF-8"))?;
        let name_length = match &words[..] {
            [] => return Ok(None),
            [first, _, ..] if first.eq_ignore_ascii_case("sentinel") => 2,
            _ => 1,
        };
        let arguments = words.split_off(name_length);
        let directive = words.join(" ").to_ascii_lowercase();
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b" -_".contains(&byte);
        if !directive.bytes().all(in_name) {
            return Err(error(
                "expected a directive, with ordinary spaces between its words",
            ));
        }
        Ok(Some(Self {
            path: Rc::clone(path),
            number,
            directive,
            arguments,
        }))
    }

    /// A line of an ACL file, where a quote is a character like any other.
    pub fn parse_user(path: &Rc<Path>, number: usize, text: &[u8]) -> Result<Option<Self>, Error> {
        if text.trim_ascii().first().is_none_or(|first| *first == b'#') {
            return Ok(None);
        }
        let error = |cause| Error::new(path, Some(number), cause);
        let text =
            str::from_utf8(text).map_err(|_| error("the line has bytes that are not UTF-8"))?;
        let mut words = text.split_ascii_whitespace().map(str::to_owned);
        let directive = words.next().filter(|word| word == "user");
        Ok(Some(Self {
            path: Rc::clone(path),
            number,
            directive: directive
                .ok_or_else(|| error("each line of an ACL file begins with `user`"))?,
            arguments: words.collect(),
        }))
    }

    /// The argument of a directive that has one.
    pub fn value(&self) -> Result<&str, Error> {
        match &self.arguments[..] {
            [value] => Ok(value),
            _ => Err(self.misshapen("<value>")),
        }
    }

    /// Names the directive and never its arguments, which may be passwords.
    pub fn error(&self, cause: impl Display) -> Error {
        let cause = format!("{}: {cause}", self.directive);
        Error::new(&self.path, Some(self.number), cause)
    }

    pub fn misshapen(&self, shape: &str) -> Error {
        let commented = self.arguments.iter().any(|word| word.starts_with('#'));
        let hint = if commented {
            "; a comment needs a line of its own"
        } else {
            ""
        };
        self.error(format!("expected {shape}{hint}"))
    }

    /// For a name that may be declared once, such as a user's.
    pub fn repeats(&self, earlier: &Self, what: &str) -> Error {
        let hint = if self.path == earlier.path {
            ""
        } else {
            "; Sentinel copies included lines into its own file, so keep only the newer one"
        };
        let (path, number) = (earlier.path.display(), earlier.number);
        self.error(format!(
            "another {what} has this name, at {path}:{number}{hint}"
        ))
    }
}

pub(super) struct File<'a> {
    path: &'a Path,
    unused: Vec<Line>,
    warnings: Vec<Error>,
}

impl<'a> File<'a> {
    pub fn new(path: &'a Path, lines: Vec<Line>, warnings: Vec<Error>) -> Self {
        Self {
            path,
            unused: lines,
            warnings,
        }
    }

    /// Takes every line with this directive.
    pub fn all(&mut self, directive: &str) -> Vec<Line> {
        let is_wanted = |line: &mut Line| line.directive == directive;
        self.unused.extract_if(.., is_wanted).collect()
    }

    /// Takes a directive that has one argument. As in Redis, its last line wins.
    pub fn parsed<T>(
        &mut self,
        directive: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Error> {
        let mut last = None;
        let lines = self.all(directive);
        for line in &lines {
            last = Some((line, line.value()?));
        }
        let parsed = last.map(|(line, value)| parse(value).map_err(|cause| line.error(cause)));
        parsed.transpose()
    }

    /// Takes all that is left, in the file's order.
    pub fn leftovers(&mut self) -> Vec<Line> {
        std::mem::take(&mut self.unused)
    }

    /// For what is wrong with no one line.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::new(self.path, None, cause)
    }

    pub fn warn(&mut self, line: Option<&Line>, cause: impl Display) {
        self.warnings.push(match line {
            Some(line) => line.error(cause),
            None => self.error(cause),
        });
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.iter().map(Error::to_string).collect()
    }
}
