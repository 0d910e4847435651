//! The tree of a PTX module.
//!
//! Registers and labels are numbered within their kernel: the parser resolves the names and scopes
//! of the text. Whether an instruction's words and operands fit together is for its consumer to
//! say.

use crate::{Arch, Modifier, Opcode, Space, Special, Type};

/// One file of PTX, with 64-bit addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    /// The major and minor version of the instruction set.
    pub version: (u32, u32),
    /// The architecture that it is written for.
    pub target: Arch,
    /// `.pragma "nounroll"`: the assembler must leave its loops rolled.
    pub forbids_unrolling: bool,
    /// Variables that all its kernels see.
    pub variables: Vec<Variable>,
    /// Its entry points.
    pub kernels: Vec<Kernel>,
}

/// An entry point.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    /// The name by which it is launched.
    pub name: String,
    /// What a launch must pass.
    pub parameters: Vec<Variable>,
    /// `.maxntid`: the product bounds the threads of a block.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`: the only shape that a block may have.
    pub required_threads: Option<[u32; 3]>,
    /// `.minnctapersm`: how many blocks must fit a multiprocessor, which bounds their registers.
    pub min_blocks: Option<u32>,
    /// `.maxnreg`: the most registers that a thread has at the start.
    pub max_registers: Option<u32>,
    /// `.reqnctapercluster`: the only shape that a cluster may have.
    pub required_cluster: Option<[u32; 3]>,
    /// `.maxclusterrank`: the most blocks of a cluster.
    pub max_cluster_blocks: Option<u32>,
    /// `.explicitcluster`: it or its launch must give the shape of a cluster, even of one block.
    pub explicit_cluster: bool,
    /// Its own variables.
    pub variables: Vec<Variable>,
    /// How many registers it has, indexed by [`Class`].
    pub registers: [u32; 4],
    /// Its code.
    pub body: Vec<Statement>,
}

/// Named memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Where it lives.
    pub space: Space,
    /// The type of an element.
    pub ty: Type,
    /// Its alignment in bytes.
    pub align: u32,
    /// How many elements it has. Dynamic shared memory has `None`.
    pub length: Option<u32>,
    /// The bits of its first elements.
    pub initial: Vec<u64>,
}

impl Variable {
    /// Its size, which for dynamic shared memory is 0.
    pub fn bytes(&self) -> u64 {
        u64::from(self.length.unwrap_or(0)) * u64::from(self.ty.bytes())
    }
}

/// A line of a kernel's body.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// A place to branch to.
    Label(Label),
    /// An instruction, and its line in the text, or 0 if it was not parsed.
    Instruction(Instruction, u32),
}

/// `@guard opcode.modifiers.types operands;`
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// The predicate that enables it, and the value that this must have.
    pub guard: Option<(Reg, bool)>,
    /// What it does.
    pub opcode: Opcode,
    /// How it does it.
    pub modifiers: Vec<Modifier>,
    /// What it works on, the result's type first.
    pub types: Vec<Type>,
    /// The destination, if any, and then the sources.
    pub operands: Vec<Operand>,
}

/// What an instruction reads or writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A register.
    Reg(Reg),
    /// `!p`
    Not(Reg),
    /// `r|p`, or `_|p`: two destinations.
    Pair(Option<Reg>, Reg),
    /// `_`: a result that is not wanted.
    Sink,
    /// An integer.
    Int(i64),
    /// The bits of an f32.
    F32(u32),
    /// The bits of an f64.
    F64(u64),
    /// A register that the hardware fills.
    Special(Special),
    /// The address of a variable, within its space.
    Symbol(String),
    /// The target of a branch.
    Label(Label),
    /// `base+offset`
    Sum(Box<Operand>, i64),
    /// `[base+offset]`
    Address(Box<Operand>, i64),
    /// `[map, {x, y, ...}]`: the address of a tensor map, and coordinates in its tensor.
    Tensor(Box<Operand>, Vec<Operand>),
    /// `{a, b, ...}`
    Vector(Vec<Operand>),
}

/// A register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg {
    /// Its width.
    pub class: Class,
    /// Its number within the class.
    pub index: u32,
}

/// The width of a register. Registers are untyped: each instruction says what the bits mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// A predicate.
    Pred,
    /// 16 bits.
    B16,
    /// 32 bits.
    B32,
    /// 64 bits.
    B64,
}

impl Class {
    /// Every class, in the order of [`Kernel::registers`].
    pub const ALL: [Self; 4] = [Self::Pred, Self::B16, Self::B32, Self::B64];

    /// The narrowest class that holds a `ty`.
    pub fn of(ty: Type) -> Self {
        match ty.bits() {
            1 => Self::Pred,
            ..=16 => Self::B16,
            32 => Self::B32,
            _ => Self::B64,
        }
    }

    /// The type with which it is declared.
    pub fn ty(self) -> Type {
        [Type::Pred, Type::B16, Type::B32, Type::B64][self as usize]
    }
}

/// A place in a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub u32);

impl Kernel {
    /// Declares `count` more registers that can hold a `ty`, and returns the first.
    pub(crate) fn declare(&mut self, ty: Type, count: u32) -> Reg {
        let class = Class::of(ty);
        let index = self.registers[class as usize];
        self.registers[class as usize] += count;
        Reg { class, index }
    }
}

impl Instruction {
    pub(crate) fn new(
        opcode: Opcode,
        modifiers: &[Modifier],
        types: &[Type],
        operands: impl IntoIterator<Item = Operand>,
    ) -> Self {
        let (modifiers, types) = (modifiers.to_vec(), types.to_vec());
        Self { guard: None, opcode, modifiers, types, operands: operands.into_iter().collect() }
    }
}
