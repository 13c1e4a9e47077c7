//! Takes the `no_run` program out of each page, and has it read its addresses from the environment.

use std::fs;
use std::path::Path;

const PAGES: [&str; 5] = ["autogen", "cluster", "models", "serving", "tutorial"];

const ADDRESSES: [(&str, &str); 6] = [
    ("3000", r#"crate::port("PORT")"#),
    ("3001", r#"crate::port("CONSOLE_PORT")"#),
    (r#""127.0.0.1:50051""#, "crate::url()"),
    (r#""http://localhost:11434/v1""#, "&crate::url()"),
    (r#""postgres://postgres@localhost/support""#, "crate::url()"),
    (r#""postgres://shop@localhost/shop""#, "crate::url()"),
];

fn block<'a>(page: &'a str, fence: &str) -> &'a str {
    let (_, rest) = page.split_once(fence).expect("the page has such a block");
    rest.split_once("```").expect("the block ends").0
}

fn module(name: &str, program: &str) -> String {
    let program = program.replace("async fn main", "pub(crate) async fn main");
    let program = ADDRESSES.iter().fold(program, |it, (from, to)| it.replace(from, to));
    format!("mod {name} {{\n{program}}}\n")
}

fn main() -> std::io::Result<()> {
    let mut modules = String::new();
    for name in PAGES {
        let path = format!("../../docs/{name}.md");
        println!("cargo::rerun-if-changed={path}");
        let page = fs::read_to_string(path)?;
        let program = block(&page, "```rust,no_run\n");
        modules += &module(name, program);
        if name == "tutorial" {
            // Its second block replaces the line that builds the runtime.
            let old = program.lines().find(|it| it.contains("let runtime")).expect("it has one");
            let moved = program.replace(old, block(&page, "```rust\n"));
            modules += "#[allow(unused_imports, reason = \"it no longer uses SQLite\")]\n";
            modules += &module("tutorial_on_postgres", &moved);
        }
    }
    fs::write(
        Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("pages.rs"),
        modules,
    )
}
