//! `manual PAGE` runs the program on that page.

include!(concat!(env!("OUT_DIR"), "/pages.rs"));

fn url() -> String {
    std::env::var("URL").expect("URL is set")
}

fn port(name: &str) -> u16 {
    std::env::var(name).expect("the port is set").parse().expect("it is a number")
}

fn main() -> Result<(), agentbus::BoxError> {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "autogen" => autogen::main()?,
        "cluster" => cluster::main()?,
        "models" => models::main()?,
        "serving" => serving::main()?,
        "tutorial" => tutorial::main()?,
        "tutorial_on_postgres" => tutorial_on_postgres::main()?,
        other => return Err(format!("no page is named {other:?}").into()),
    }
    Ok(())
}
