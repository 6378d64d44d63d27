//! The function shapes, from a crate of edition 2021.

#![cfg(test)]

#[path = "../../tests/behaviour/shapes/mod.rs"]
mod shapes;
