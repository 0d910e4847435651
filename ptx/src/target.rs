//! GPUs, the architectures that PTX is written for, and the features that set them apart.

use crate::{Instruction, Modifier, Opcode, Type};
use std::fmt;

/// A GPU by its compute capability: `Target(86)` is sm_86.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target(pub u32);

impl Target {
    /// The oldest GPU that minxla serves.
    pub const OLDEST: Self = Self(60);
    /// The first with [`Feature::Ampere`].
    pub const AMPERE: Self = Self(80);
    /// The first with [`Feature::Hopper`].
    pub const HOPPER: Self = Self(90);
    /// The shared memory that a block gets without opting in to more.
    pub const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

    /// Reads `sm_90`, and `sm_90a` as the same GPU.
    pub fn parse(text: &str) -> Option<Self> {
        Arch::parse(text).map(|arch| arch.target)
    }

    /// Whether it runs the instructions of `feature`.
    pub fn has(self, feature: Feature) -> bool {
        feature.arch().runs_on(self)
    }

    /// The most shared memory that a block can have.
    pub fn max_shared_bytes(self) -> u32 {
        let kib = match self.0 {
            ..70 => 48,
            70..75 => 96,
            75..80 => 64,
            80 | 87 => 163,
            90 | 100 | 101 | 103 | 110 => 227,
            _ => 99,
        };
        kib << 10
    }

    fn major(self) -> u32 {
        self.0 / 10
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

/// What a `.target` directive names, such as `sm_80` or `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    /// The oldest GPU that runs it.
    pub target: Target,
    /// Which later ones do.
    pub suffix: Suffix,
}

/// The letter after an architecture's number, which trades portability for instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    /// No letter: every later GPU runs it.
    None,
    /// `f`: later GPUs of the same major version run it.
    Family,
    /// `a`: no other GPU runs it.
    Specific,
}

impl Arch {
    /// Reads `sm_90`, `sm_90a` or `sm_100f`.
    pub fn parse(text: &str) -> Option<Self> {
        let name = text.strip_prefix("sm_")?;
        let (digits, suffix) = match name.as_bytes().last()? {
            b'a' => (&name[..name.len() - 1], Suffix::Specific),
            b'f' => (&name[..name.len() - 1], Suffix::Family),
            _ => (name, Suffix::None),
        };
        Some(Self { target: Target(digits.parse().ok()?), suffix })
    }

    /// Whether PTX for this architecture can be assembled for `gpu`.
    pub fn runs_on(self, gpu: Target) -> bool {
        match self.suffix {
            Suffix::None => gpu >= self.target,
            Suffix::Family => gpu >= self.target && gpu.major() == self.target.major(),
            Suffix::Specific => gpu == self.target,
        }
    }

    /// Whether PTX for this architecture may use the instructions of `feature`.
    pub fn has(self, feature: Feature) -> bool {
        let needed = feature.arch();
        self.suffix >= needed.suffix && needed.runs_on(self.target)
    }
}

impl From<Target> for Arch {
    fn from(target: Target) -> Self {
        Self { target, suffix: Suffix::None }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Specific => "a",
        };
        write!(f, "{}{letter}", self.target)
    }
}

/// Instructions that arrived together. Each feature's architecture has all the features above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feature {
    /// What every GPU that minxla serves has.
    Baseline,
    /// `cp.async`, bf16, TF32, `ldmatrix` and the `mma` shapes that minxla uses.
    Ampere,
    /// Rounding to TF32 in one instruction, sums and products of bf16, `stmatrix`, clusters, and
    /// programmatic dependent launch.
    Hopper,
    /// Bulk copies by the tensor memory accelerator, and the mbarriers and fences that order them.
    Tma,
    /// `wgmma` and `setmaxnreg`, which only sm_90a has.
    Wgmma,
}

impl Feature {
    /// The first feature of each architecture that generated kernels declare, oldest first.
    const LEVELS: [Self; 4] = [Self::Baseline, Self::Ampere, Self::Hopper, Self::Wgmma];

    /// The first feature of `arch`, if generated kernels declare that.
    pub fn of_arch(arch: Arch) -> Option<Self> {
        Self::LEVELS.into_iter().find(|level| level.arch() == arch)
    }

    /// The first feature of the architecture that a generated module declares.
    pub fn of_module(ptx: &str) -> Option<Self> {
        Self::of_arch(crate::parse::declared_arch(ptx).ok()?)
    }

    /// The oldest architecture that has it.
    pub fn arch(self) -> Arch {
        match self {
            Self::Baseline => Target::OLDEST.into(),
            Self::Ampere => Target::AMPERE.into(),
            Self::Hopper | Self::Tma => Target::HOPPER.into(),
            Self::Wgmma => Arch { target: Target::HOPPER, suffix: Suffix::Specific },
        }
    }

    /// The major and minor version of the oldest PTX that has it.
    pub fn ptx_version(self) -> (u32, u32) {
        match self {
            Self::Baseline => (6, 0),
            Self::Ampere => (7, 0),
            Self::Hopper => (7, 8),
            Self::Tma | Self::Wgmma => (8, 0),
        }
    }

    /// The feature that `instruction` needs.
    pub fn of(instruction: &Instruction) -> Self {
        use Modifier::*;
        let Instruction { opcode, modifiers, types, .. } = instruction;
        let has_any = |wanted: &[Modifier]| wanted.iter().any(|it| modifiers.contains(it));
        let has_tf32 = types.contains(&Type::Tf32);
        match opcode {
            Opcode::Wgmma | Opcode::Setmaxnreg => Self::Wgmma,
            Opcode::Elect => Self::Tma,
            _ if has_any(&[Bulk, ExpectTx, Proxy, MbarrierInit, Tensormap]) => Self::Tma,
            Opcode::Mbarrier if has_any(&[SharedCluster, Cluster]) => Self::Tma,
            Opcode::Stmatrix | Opcode::Mapa | Opcode::Griddepcontrol => Self::Hopper,
            _ if has_any(&[SharedCluster, Cluster, TryWait]) => Self::Hopper,
            Opcode::Add | Opcode::Sub | Opcode::Mul if types.contains(&Type::Bf16x2) => {
                Self::Hopper
            }
            _ if has_tf32 && has_any(&[Rn]) => Self::Hopper,
            Opcode::Mma | Opcode::Ldmatrix | Opcode::Cp | Opcode::Mbarrier => Self::Ampere,
            _ if has_tf32 || has_any(&[NaN]) || types.contains(&Type::Bf16) => Self::Ampere,
            _ => Self::Baseline,
        }
    }
}

#[test]
fn a_suffix_narrows_the_gpus_that_run_an_architecture() {
    for (name, expected) in [
        ("sm_90", &[90, 100, 103, 120][..]),
        ("sm_90a", &[90]),
        ("sm_100f", &[100, 103]),
        ("sm_100a", &[100]),
    ] {
        let arch = Arch::parse(name).unwrap();
        let gpus = [89, 90, 100, 103, 120].into_iter().filter(|&sm| arch.runs_on(Target(sm)));
        assert_eq!(Vec::from_iter(gpus), expected);
        assert_eq!(arch.to_string(), name);
    }
    assert_eq!(["sm_", "sm_a", "sm_90b", "90"].map(Arch::parse), [None; 4]);
}
