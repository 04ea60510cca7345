//! Runs the files in `../transcripts`, each of which drives one session alone.
//!
//! A line at the margin is an input, as `Driver::take` lists them. The indented lines below it are
//! all that the session does in answer. `==` begins a case with a new client that Redis has let in.
//! `REWRITE_TRANSCRIPTS=1` writes the indented lines anew, for the change to be read as a diff.

mod driver;
mod notation;

use std::fs;
use std::path::Path;

use self::driver::Driver;

fn replay(transcript: &str) -> String {
    let (mut driver, mut lines) = (Driver::admitted(), Vec::new());
    for line in transcript.lines().filter(|line| !line.starts_with(' ')) {
        lines.push(line.to_owned());
        if line.starts_with("==") {
            driver = Driver::admitted();
        } else if !line.is_empty() && !line.starts_with('#') {
            lines.extend(driver.take(line).iter().map(|it| format!("    {it}")));
        }
    }
    lines.join("\n") + "\n"
}

#[test]
fn sessions_do_what_their_transcripts_say() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/proxy/session/transcripts");
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let expected = fs::read_to_string(&path).unwrap();
        let seen = replay(&expected);
        if std::env::var_os("REWRITE_TRANSCRIPTS").is_some() {
            fs::write(&path, &seen).unwrap();
            continue;
        }
        for (number, (seen, expected)) in (1..).zip(seen.lines().zip(expected.lines())) {
            assert_eq!(seen, expected, "{}:{number}", path.display());
        }
        assert_eq!(seen, expected, "{} ends otherwise", path.display());
    }
}
