//! What the attribute accepts, and what it says about each mistake.
//!
//! `TRYBUILD=overwrite` records the messages anew. Read each one that changes.
//!
//! A `// Fix:` comment before each mistake follows its advice, and `tests/build/advice.rs` has the
//! result compiled.

#[test]
fn every_form_of_every_option_compiles() {
    trybuild::TestCases::new().pass("pass/*.rs");
}

#[test]
fn mistakes_that_the_attribute_finds() {
    trybuild::TestCases::new().compile_fail("fail/*.rs");
}

/// With no passing case beside them, these run under `cargo check`.
#[rustversion::attr(not(stable(1.95)), ignore = "the compiler's wording was recorded on Rust 1.95")]
#[test]
fn mistakes_that_the_compiler_finds() {
    trybuild::TestCases::new().compile_fail("fail/rustc/*.rs");
}
