//! What a launch may ask for.

use crate::{Feature, Kernel, Target, TensorMap, Variable};
use minxla_toolchain::{Code, Diagnostic, Result};
use std::collections::BTreeMap;

/// Bounds the search for where each struct's fields end.
const MAX_READINGS: usize = 16;

/// The threads and the dynamic shared memory of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Blocks of a cluster along x, y and z. It divides the grid, and is all ones before sm_90.
    pub cluster: [u32; 3],
    /// Threads of a block along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory of a block.
    pub shared_bytes: u32,
}

impl Geometry {
    /// The most blocks of a cluster that every GPU with clusters can run.
    pub const MAX_CLUSTER_BLOCKS: u32 = 8;

    /// A launch without clusters.
    pub fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> Self {
        Self { grid, cluster: [1; 3], block, shared_bytes }
    }

    /// Whether a cluster has more than one block.
    pub fn has_clusters(&self) -> bool {
        self.cluster != [1; 3]
    }
}

/// What is passed for one parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    /// A number or a device address.
    Scalar {
        /// The value, in the low bytes.
        bits: u64,
        /// How many bytes count.
        bytes: u8,
    },
    /// The bytes of a struct.
    Struct(Vec<u8>),
    /// A tensor map, which the device encodes as it launches.
    TensorMap(Box<TensorMap>),
}

impl Argument {
    /// A device address.
    pub fn pointer(address: u64) -> Self {
        Self::Scalar { bits: address, bytes: 8 }
    }

    /// The size of the parameter that it fills.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Scalar { bytes, .. } => u64::from(*bytes),
            Self::Struct(bytes) => bytes.len() as u64,
            Self::TensorMap(_) => TensorMap::BYTES,
        }
    }
}

/// The struct of `parameter`'s size that has these `fields`, each at a multiple of its own size, if there is one.
fn lay_out(parameter: &Variable, fields: &[Argument]) -> Option<Argument> {
    if matches!(fields, [only] if only.bytes() == parameter.bytes()) {
        return Some(fields[0].clone());
    }
    let mut contents = Vec::new();
    for field in fields {
        let &Argument::Scalar { bits, bytes } = field else { return None };
        contents.resize(contents.len().next_multiple_of(bytes.max(1).into()), 0);
        contents.extend(bits.to_le_bytes().iter().take(bytes.into()));
    }
    let size = contents.len().next_multiple_of(parameter.align as usize);
    let fits = parameter.length > Some(1) && size as u64 == parameter.bytes();
    fits.then(|| Argument::Struct([contents.clone(), vec![0; size - contents.len()]].concat()))
}

fn product(sizes: [u32; 3]) -> u128 {
    sizes.map(u128::from).iter().product()
}

impl Kernel {
    /// The size of all parameters together that every driver accepts.
    pub const MAX_PARAMETER_BYTES: u64 = 4096;

    /// An argument for each parameter, where a struct takes as many of `values` as it has fields. If they do not
    /// suit the parameters, they stay as they are.
    pub fn group_fields(&self, values: Vec<Argument>) -> Vec<Argument> {
        let size: u64 = self.parameters.iter().map(Variable::bytes).sum();
        if size > Self::MAX_PARAMETER_BYTES || values.len() as u64 > size {
            return values;
        }
        // Padding at the end of a struct may look like a field, so each place where a parameter can end is
        // followed up. `starts[p][end]` is the value at which parameter `p` then starts.
        let mut starts: Vec<BTreeMap<usize, usize>> = Vec::new();
        for parameter in &self.parameters {
            let mut ends = BTreeMap::new();
            for start in starts.last().map_or(vec![0], |it| it.keys().copied().collect()) {
                let last = values.len().min(start + parameter.bytes() as usize);
                let fitting = (start + 1..=last)
                    .filter(|&end| lay_out(parameter, &values[start..end]).is_some());
                ends.extend(fitting.map(|end| (end, start)));
            }
            // The fields of earlier structs are likelier than their padding.
            while ends.len() > MAX_READINGS {
                ends.pop_first();
            }
            starts.push(ends);
        }
        let mut end = values.len();
        let mut args = Vec::new();
        for (parameter, starts) in self.parameters.iter().zip(&starts).rev() {
            let Some(&start) = starts.get(&end) else { return values };
            args.extend(lay_out(parameter, &values[start..end]));
            end = start;
        }
        args.reverse();
        args
    }

    /// Checks a launch against this kernel's signature and the limits of `target`.
    pub fn check_launch(&self, target: Target, at: &Geometry, args: &[Argument]) -> Result<()> {
        let objection = self
            .objection_to_blocks(target, at)
            .or_else(|| self.objection_to_clusters(target, at))
            .or_else(|| self.objection_to_arguments(target, args));
        let Some(why) = objection else { return Ok(()) };
        Err(Diagnostic::new(Code::LaunchInvalid, format!("cannot launch `{}`: {why}", self.name)))
    }

    fn objection_to_blocks(&self, target: Target, at: &Geometry) -> Option<String> {
        let Geometry { grid, block, shared_bytes, .. } = *at;
        let within =
            |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&sizes[i]));
        let max_threads = self.max_threads.map_or(1024, product).min(1024);
        Some(if !within(grid, [i32::MAX as u32, 65535, 65535]) {
            format!("a grid of {grid:?} is empty or over [2147483647, 65535, 65535]")
        } else if !within(block, [1024, 1024, 64]) || product(block) > max_threads {
            format!("a block of {block:?} is empty or over its limit of {max_threads} threads")
        } else if let Some(required) = self.required_threads.filter(|&shape| shape != block) {
            format!("it needs a block of {required:?}, not {block:?}")
        } else if shared_bytes > target.max_shared_bytes() {
            let most = target.max_shared_bytes();
            format!("{target} has {most} bytes of shared memory for a block, not {shared_bytes}")
        } else {
            return None;
        })
    }

    fn objection_to_clusters(&self, target: Target, at: &Geometry) -> Option<String> {
        let Geometry { grid, cluster, .. } = *at;
        let most = self.max_cluster_blocks.unwrap_or(u32::MAX).min(Geometry::MAX_CLUSTER_BLOCKS);
        Some(if !(1..=most.into()).contains(&product(cluster)) {
            format!("a cluster of {cluster:?} is empty or over its limit of {most} blocks")
        } else if at.has_clusters() && !target.has(Feature::Hopper) {
            format!("{target} has no clusters")
        } else if let Some(required) = self.required_cluster.filter(|&shape| shape != cluster) {
            format!("it needs a cluster of {required:?}, not {cluster:?}")
        } else if (0..3).any(|axis| !grid[axis].is_multiple_of(cluster[axis])) {
            format!("a cluster of {cluster:?} does not divide a grid of {grid:?}")
        } else {
            return None;
        })
    }

    fn objection_to_arguments(&self, target: Target, args: &[Argument]) -> Option<String> {
        let wanted = Vec::from_iter(self.parameters.iter().map(|parameter| parameter.bytes()));
        let given = Vec::from_iter(args.iter().map(Argument::bytes));
        if wanted != given {
            return Some(format!(
                "its parameters have {wanted:?} bytes, and the arguments have {given:?}"
            ));
        }
        if wanted.iter().sum::<u64>() > Self::MAX_PARAMETER_BYTES {
            return Some(format!("its parameters take over {} bytes", Self::MAX_PARAMETER_BYTES));
        }
        args.iter().zip(&self.parameters).find_map(|(argument, parameter)| {
            let Argument::TensorMap(map) = argument else { return None };
            let name = &parameter.name;
            if !target.has(Feature::Tma) {
                Some(format!("{target} has no tensor maps"))
            } else if parameter.align < TensorMap::ALIGN {
                Some(format!("`{name}` needs `.align {}` to hold a tensor map", TensorMap::ALIGN))
            } else {
                map.check().err().map(|error| format!("for `{name}`, {}", error.message()))
            }
        })
    }
}
