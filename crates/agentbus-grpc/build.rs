//! Generates the protocol's messages. It needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const ORDERED: &str = "#[derive(PartialOrd, Ord)]";
    println!("cargo::rerun-if-changed=src/agent_rpc.proto");
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .type_attribute("Pattern", ORDERED)
        .type_attribute("Subscription.rule", ORDERED)
        .compile_fds(protox::compile(["agent_rpc.proto"], ["src"])?)?;
    Ok(())
}
