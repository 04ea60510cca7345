//! Checks the source for the shape that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A file's module path, such as `["proxy", "session", "hold"]`.
type Module = Vec<String>;

/// Each file's code, without comments and tests.
fn sources() -> BTreeMap<Module, String> {
    let mut found = BTreeMap::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut folders = vec![(root, Module::new())];
    while let Some((folder, parent)) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            if ["tests", "imports", "lib", "main"].contains(&&*name) {
                continue;
            }
            let mut module = parent.clone();
            module.extend((name != "mod").then_some(name));
            if path.is_dir() {
                folders.push((path, module));
            } else if path.extension().is_some_and(|it| it == "rs") {
                let text = fs::read_to_string(path).unwrap();
                let code = text.lines().take_while(|line| *line != "mod tests {");
                let code = code.filter(|line| !line.trim_start().starts_with("//"));
                found.insert(module, code.collect::<Vec<_>>().join("\n"));
            }
        }
    }
    found
}

/// Every path in `code`, with those in braces written out. A visibility names no import.
fn paths(code: &str) -> Vec<String> {
    let (mut found, mut prefixes, mut path) = (Vec::new(), Vec::new(), String::new());
    for letter in code.replace("pub(in crate", "pub(in_crate").chars() {
        if letter.is_alphanumeric() || "_:".contains(letter) {
            path.push(letter);
        } else if letter == '{' && path.ends_with("::") {
            prefixes.push(std::mem::take(&mut path));
        } else {
            let whole = prefixes.concat() + &path;
            found.extend((!path.is_empty() && whole.contains("::")).then_some(whole));
            path.clear();
            prefixes.pop_if(|_| letter == '}');
        }
    }
    found
}

/// The files that a module's code names.
fn imports(module: &Module, all: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let resolve = |path: String| {
        let mut target = module.clone();
        for segment in path.split("::") {
            match segment {
                "crate" => target.clear(),
                "super" => drop(target.pop()),
                "self" => {}
                name => target.push(name.to_owned()),
            }
        }
        while !all.contains_key(&target) && target.pop().is_some() {}
        target
    };
    let named = paths(&all[module]).into_iter().map(resolve);
    (named.filter(|target| target != module && !target.is_empty())).collect()
}

#[test]
fn no_file_imports_itself_by_way_of_others() {
    let all = sources();
    let edges = BTreeMap::from_iter(all.keys().map(|it| (it, imports(it, &all))));
    let module = |path: &str| Module::from_iter(path.split("::").map(String::from));
    assert!(edges[&module("proxy::driver::link")].contains(&module("proxy::session")));
    let is_in_circle = |start: &&Module| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![*start]);
        while let Some(imports) = next.pop().map(|it| &edges[it]) {
            next.extend(imports.iter().filter(|it| reached.insert(*it)));
        }
        reached.contains(start)
    };
    let caught = all.keys().filter(is_in_circle).map(|it| it.join("::"));
    assert_eq!(Vec::from_iter(caught), [""; 0], "these are in circles");
}

/// Clippy can forbid tokio's types in a module, but not its functions and macros.
#[test]
fn the_state_machines_do_not_name_tokio() {
    let pure = [
        "engine",
        "proxy::session",
        "proxy::backend",
        "proxy::multiplexer",
        "proxy::durability",
        "proxy::opening",
        "proxy::roll_call",
    ];
    for (module, code) in sources() {
        let is_pure = pure.iter().any(|it| module.join("::").starts_with(it));
        assert!(!(is_pure && code.contains("tokio")), "{module:?}");
    }
}
