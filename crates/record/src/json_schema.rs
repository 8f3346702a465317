//! Holds the published JSON Schema to the types. `UPDATE_SCHEMA=1 cargo test json_schema` rewrites it,
//! and `npx biome format --write docs` then tidies it.

use schemars::generate::SchemaSettings;

use super::Run;

#[test]
fn the_published_schema_is_that_of_the_types() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/record.schema.json");
    let schema =
        SchemaSettings::draft07().for_serialize().into_generator().into_root_schema_for::<Run>();
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(file, format!("{:#}\n", schema.as_value())).unwrap();
    }
    let published: serde_json::Value =
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    assert!(published == *schema.as_value(), "it is stale: run this test with UPDATE_SCHEMA=1");
}
