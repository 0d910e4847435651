//! A kernel that a user has written in PTX.

use minxla_ptx::{Arch, Geometry};

/// Its parameters are the addresses of the leading arguments of its call, and then of the results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomKernel {
    /// The text of its module.
    pub ptx: String,
    /// Its name in that.
    pub entry: String,
    /// What the module is written for. On any other GPU, the call's decomposition runs.
    pub arch: Arch,
    /// How it is launched.
    pub geometry: Geometry,
    /// How many arguments it takes. The others are what the decomposition has captured.
    pub inputs: usize,
}
