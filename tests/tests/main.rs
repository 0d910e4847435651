//! The tests that cross crates. They are one program, which builds faster than many and keeps all
//! cores busy to its end. Only `memory.rs` is apart, for its allocator.

mod accuracy;
mod assembly;
mod attention;
mod batching;
mod bindings;
mod bytecode;
mod collectives;
mod contractions;
mod convolutions;
mod cuda;
mod cudnn;
mod decoding;
mod effects;
mod embedding;
mod fuzz;
mod gradients;
mod kernels;
mod layers;
mod library;
mod loops;
mod memory_bound;
mod numbers;
mod passes;
mod plans;
mod producers;
mod reduced_matrices;
mod routes;
mod scatters;
mod sorting;
mod stablehlo;
mod threads;
mod training;
mod tuning;
mod unrolled;
mod wgmma;
