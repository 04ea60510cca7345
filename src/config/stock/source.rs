//! Reads a `sentinel.conf` and the files that it includes into one run of lines.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use glob::{MatchOptions, Pattern};

use super::lines::Line;
use crate::config::error::Error;
use crate::config::text::{FILE_BYTES_MAX, read_bytes};

pub(super) const NESTING_MAX: usize = 8;
/// With the limit on bytes, this stops a few files that include each other many times over.
const INCLUDED_FILES_MAX: usize = 256;

pub(super) struct ConfigText {
    /// In the order in which Sentinel meets them, without `include` and `dir`.
    pub lines: Vec<Line>,
    /// Where relative paths start, after the last `dir`.
    pub directory: PathBuf,
    pub warnings: Vec<Error>,
}

impl ConfigText {
    /// Sentinel begins in whatever directory it is started in. The file's own stands in for that,
    /// so that every command reads the same wherever it is run.
    pub fn read(path: &Path, text: &[u8], nesting_max: usize) -> Result<Self, Error> {
        let mut reader = Reader {
            source: Self {
                lines: Vec::new(),
                directory: path.parent().unwrap_or(path).to_owned(),
                warnings: Vec::new(),
            },
            including: Vec::new(),
            nesting_max,
            files: 0,
            bytes: text.len(),
        };
        reader.read(path, text)?;
        reader.read_acl_file()?;
        Ok(reader.source)
    }
}

struct Reader {
    source: ConfigText,
    /// The files that are open, outermost first.
    including: Vec<Rc<Path>>,
    nesting_max: usize,
    files: usize,
    bytes: usize,
}

impl Reader {
    fn read(&mut self, path: &Path, text: &[u8]) -> Result<(), Error> {
        let path = Rc::<Path>::from(path);
        self.including.push(Rc::clone(&path));
        for (number, text) in (1..).zip(split_lines(text)) {
            let Some(line) = Line::parse(&path, number, text)? else {
                continue;
            };
            match line.directive.as_str() {
                // Sentinel changes directory at once, so this moves the includes that follow.
                "dir" => self.source.directory.push(line.value()?),
                "include" => self.include(&line)?,
                _ => self.source.lines.push(line),
            }
        }
        self.including.pop();
        Ok(())
    }

    /// Adds its `user` lines. Sentinel opens it last, in the directory of the last `dir`.
    fn read_acl_file(&mut self) -> Result<(), Error> {
        let mut lines = self.source.lines.iter();
        let Some(line) = lines.rfind(|line| line.directive == "aclfile").cloned() else {
            return Ok(());
        };
        if line.value()?.is_empty() {
            return Ok(());
        } else if self.nesting_max == 0 {
            return Err(line.error("no other file may be opened"));
        } else if self.source.lines.iter().any(|it| it.directive == "user") {
            return Err(line.error("as in Sentinel, it cannot be combined with `user` lines"));
        }
        let path = Rc::<Path>::from(self.source.directory.join(line.value()?));
        let text = self.open(&path).map_err(|cause| line.error(cause))?;
        for (number, text) in (1..).zip(split_lines(&text)) {
            let user = Line::parse_user(&path, number, text)?;
            self.source.lines.extend(user);
        }
        Ok(())
    }

    fn include(&mut self, line: &Line) -> Result<(), Error> {
        if self.including.len() > self.nesting_max {
            let cause = format!("includes can be nested {} deep", self.nesting_max);
            return Err(line.error(cause));
        }
        let paths = expand(&self.source.directory, line.value()?);
        let mut paths = paths.map_err(|cause| line.error(cause))?;
        // Sentinel finds no line in a directory.
        paths.retain(|path| !path.is_dir());
        if paths.is_empty() {
            let sought = self.source.directory.join(line.value()?);
            let cause = format!("ignored: no file matches {sought:?}");
            self.source.warnings.push(line.error(cause));
        }
        for path in paths {
            let text = self.open(&path).map_err(|cause| line.error(cause))?;
            self.read(&path, &text)?;
        }
        Ok(())
    }

    fn open(&mut self, path: &Path) -> Result<Vec<u8>, String> {
        let text = read_bytes(path).map_err(|error| format!("{path:?}: {}", error.cause))?;
        let real = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if self.including.iter().any(|open| real(open) == real(path)) {
            return Err(format!("{path:?} would include itself"));
        }
        self.files += 1;
        self.bytes += text.len();
        if self.files > INCLUDED_FILES_MAX {
            return Err(format!("{INCLUDED_FILES_MAX} files can be included"));
        }
        if self.bytes as u64 > FILE_BYTES_MAX {
            return Err("the files together are larger than 4 MiB".into());
        }
        Ok(text)
    }
}

/// A line ends with `\n`, `\r\n` or `\r`.
fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split(|byte| *byte == b'\n');
    lines.flat_map(|line| {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        line.split(|byte| *byte == b'\r')
    })
}

/// The files that a pattern matches, by name. Any other word is one file, which must exist.
fn expand(directory: &Path, word: &str) -> Result<Vec<PathBuf>, String> {
    if !word.contains(['*', '?', '[']) {
        return Ok(vec![directory.join(word)]);
    }
    // To the C library, `**` is no more than `*`, and `[^a]` is `[!a]`.
    let mut letters: Vec<char> = word.replace("[^", "[!").chars().collect();
    letters.dedup_by(|next, previous| (*previous, *next) == ('*', '*'));
    let directory = Pattern::escape(&directory.to_string_lossy());
    let pattern = Path::new(&directory).join(String::from_iter(letters));
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let found = glob::glob_with(&pattern.to_string_lossy(), options);
    let found = found.map_err(|error| format!("not a pattern: {}", error.msg))?;
    let paths: Result<Vec<_>, _> = found.take(INCLUDED_FILES_MAX + 1).collect();
    let paths = paths.map_err(|error| error.to_string())?;
    if paths.len() > INCLUDED_FILES_MAX {
        return Err(format!("{INCLUDED_FILES_MAX} files can be included"));
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use crate::config::{Config, load};

    const MONITOR: &str = "sentinel monitor cache 10.0.0.1 6380 2\nbind 127.0.0.1\n";

    /// Loads the first file. The directory, whose name looks like a pattern, is left out of errors
    /// and warnings.
    fn load_files(
        files: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<(Config, String), String> {
        let directory = TempDir::with_prefix("[a]*").unwrap();
        for (name, text) in files {
            let path = directory.path().join(name.as_ref());
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text.as_ref()).unwrap();
        }
        let prefix = format!("{}/", directory.path().display());
        match load(&directory.path().join(files[0].0.as_ref())) {
            Ok((config, warnings)) => Ok((config, warnings.join("\n").replace(&prefix, ""))),
            Err(error) => Err(error.to_string().replace(&prefix, "")),
        }
    }

    #[test]
    fn an_error_names_the_file_and_line_that_have_it() {
        for (included, expected) in [
            ("\u{feff}\r\nport none", "d/b:2: port: expected a port"),
            ("\nport 'none", "d/b:2: the quotes are unbalanced"),
            ("include c", "d/b:1: include: \"c\": No such file"),
            ("include c d", "d/b:1: include: expected <value>"),
            ("include d/[", "d/b:1: include: not a pattern"),
            (
                "include d/b",
                "d/b:1: include: \"d/b\" would include itself",
            ),
            (
                "include d/../a",
                "d/b:1: include: \"d/../a\" would include itself",
            ),
            (
                MONITOR,
                "a:2: sentinel monitor: another master has this name, at d/b:1; Sentinel",
            ),
        ] {
            let main = format!("include d/*\n{MONITOR}");
            let error = load_files(&[("a", &*main), ("d/b", included)]).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn a_warning_names_its_file_and_an_include_that_gives_nothing() {
        let main = format!("{MONITOR}include d/b\ninclude d\ninclude d/*.conf\nhz 1");
        let (_, warnings) = load_files(&[("a", &*main), ("d/b", "\n\nhz 1")]).unwrap();
        let expected = [
            "a:4: include: ignored: no file matches \"d\"",
            "a:5: include: ignored: no file matches \"d/*.conf\"",
            "d/b:3: hz: ignored: standfast has no such setting",
            "a:6: hz: ignored: standfast has no such setting",
        ];
        assert_eq!(warnings, expected.join("\n"));
    }

    #[test]
    fn includes_nest_up_to_the_limit() {
        let chain = |depth: usize| {
            let links = (0..depth).map(|at| (at.to_string(), format!("include {}", at + 1)));
            let files: Vec<_> = links.chain([(depth.to_string(), MONITOR.into())]).collect();
            load_files(&files)
        };
        assert_eq!(chain(8).unwrap().0.masters[0].name, "cache");
        let error = chain(9).unwrap_err();
        assert_eq!(error, "8:1: include: includes can be nested 8 deep");
    }

    #[test]
    fn small_files_cannot_multiply_without_end() {
        let [b, c] = ["b", "c"].map(|name| format!("include {name}\n").repeat(100));
        let error = load_files(&[("a", &*b), ("b", &*c), ("c", "")]).unwrap_err();
        assert!(error.ends_with("256 files can be included"), "{error}");

        let error = load_files(&[("a", b), ("b", "#".repeat(1 << 20))]).unwrap_err();
        assert_eq!(
            error,
            "a:4: include: the files together are larger than 4 MiB"
        );
    }
}
