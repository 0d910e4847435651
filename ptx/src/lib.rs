//! Typed PTX: build it, print it, parse it and assemble it.
//!
//! The [`Builder`] and the parser both produce a [`Module`]. Text is the only form that leaves the
//! compiler, so the simulator and ptxas always see the same program.

#![forbid(unsafe_code)]

mod assemble;
mod builder;
mod launch;
mod lex;
mod parse;
mod print;
mod step_down;
mod syntax;
mod target;
mod tensor_map;
mod words;

pub use assemble::{Assembler, Cubin};
pub use builder::{
    Address, BoxLoad, Builder, LeftOperand, NamedBarrier, SharedOperand, Sums, Value,
};
pub use launch::{Argument, Geometry};
pub use parse::{declared_arch, signature};
pub use step_down::StepDown;
pub use syntax::{Class, Instruction, Kernel, Label, Module, Operand, Reg, Statement, Variable};
pub use target::{Arch, Feature, Suffix, Target};
pub use tensor_map::{Fill, OperandMap, Swizzle, TensorMap};
pub use words::{Modifier, Opcode, Space, Special, Type, WgmmaShape};
