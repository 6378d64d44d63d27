//! The programs of `ui-tests/fail`, with the advice of each error followed. They must compile.

#[deny(deprecated)]
#[allow(unused, clippy::all, clippy::pedantic, reason = "they are written only to be compiled")]
mod programs {
    include!(concat!(env!("OUT_DIR"), "/advice.rs"));
}

#[test]
fn every_error_has_a_fix_that_compiles() {
    assert!(programs::FIXED.len() > 15);
    for &(name, messages, fixes) in programs::FIXED {
        // That of a missing feature is followed by this crate's manifest.
        let needs_fix =
            |line: &&str| line.starts_with("error") && !line.contains("`meter` feature");
        let errors = messages.lines().filter(needs_fix).count();
        assert!(0 < errors && errors <= fixes, "{name} has {errors} errors and {fixes} fixes");
    }
}
