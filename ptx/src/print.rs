//! The text of a module.

use crate::{Class, Instruction, Kernel, Label, Module, Operand, Reg, Statement, Variable};
use std::fmt::{Display, Formatter, Result};

fn separated<T: Display>(f: &mut Formatter, items: &[T], separator: &str) -> Result {
    let separators = std::iter::once("").chain(std::iter::repeat(separator));
    separators.zip(items).try_for_each(|(separator, item)| write!(f, "{separator}{item}"))
}

fn prefix(class: Class) -> &'static str {
    ["%p", "%h", "%r", "%d"][class as usize]
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (major, minor) = self.version;
        writeln!(f, ".version {major}.{minor}\n.target {}\n.address_size 64", self.target)?;
        if self.forbids_unrolling {
            writeln!(f, ".pragma \"nounroll\";")?;
        }
        self.variables.iter().try_for_each(|variable| writeln!(f, "\n{variable};"))?;
        self.kernels.iter().try_for_each(|kernel| write!(f, "\n{kernel}"))
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, ".visible .entry {}(\n\t", self.name)?;
        separated(f, &self.parameters, ",\n\t")?;
        writeln!(f, "\n)")?;
        let shapes = [
            ("maxntid", self.max_threads),
            ("reqntid", self.required_threads),
            ("reqnctapercluster", self.required_cluster),
        ];
        for (name, shape) in shapes {
            if let Some([x, y, z]) = shape {
                writeln!(f, ".{name} {x}, {y}, {z}")?;
            }
        }
        let bounds = [
            ("minnctapersm", self.min_blocks),
            ("maxnreg", self.max_registers),
            ("maxclusterrank", self.max_cluster_blocks),
        ];
        for (name, bound) in bounds {
            if let Some(bound) = bound {
                writeln!(f, ".{name} {bound}")?;
            }
        }
        if self.explicit_cluster {
            writeln!(f, ".explicitcluster")?;
        }
        writeln!(f, "{{")?;
        for (class, count) in Class::ALL.into_iter().zip(self.registers).filter(|&(_, n)| n > 0) {
            writeln!(f, "\t.reg .{} {}<{count}>;", class.ty(), prefix(class))?;
        }
        self.variables.iter().try_for_each(|variable| writeln!(f, "\t{variable};"))?;
        for statement in &self.body {
            match statement {
                Statement::Label(label) => writeln!(f, "{label}:")?,
                Statement::Instruction(instruction, _) => writeln!(f, "\t{instruction};")?,
            }
        }
        writeln!(f, "}}")
    }
}

impl Display for Variable {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { name, space, ty, align, length, initial } = self;
        let linkage = if length.is_none() { ".extern " } else { "" };
        write!(f, "{linkage}.{space} ")?;
        if *align != ty.bytes() {
            write!(f, ".align {align} ")?;
        }
        let ty = if initial.is_empty() { *ty } else { ty.untyped() };
        write!(f, ".{ty} {name}")?;
        match length {
            Some(1) if initial.is_empty() => {}
            Some(length) => write!(f, "[{length}]")?,
            None => write!(f, "[]")?,
        }
        if !initial.is_empty() {
            write!(f, " = {{")?;
            separated(f, initial, ", ")?;
            write!(f, "}}")?;
        }
        Ok(())
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter) -> Result {
        if let Some((predicate, wanted)) = self.guard {
            write!(f, "@{}{predicate} ", if wanted { "" } else { "!" })?;
        }
        write!(f, "{}", self.opcode)?;
        self.modifiers.iter().try_for_each(|modifier| write!(f, ".{modifier}"))?;
        self.types.iter().try_for_each(|ty| write!(f, ".{ty}"))?;
        if !self.operands.is_empty() {
            write!(f, " ")?;
        }
        separated(f, &self.operands, ", ")
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Reg(reg) => write!(f, "{reg}"),
            Self::Not(reg) => write!(f, "!{reg}"),
            Self::Pair(Some(first), second) => write!(f, "{first}|{second}"),
            Self::Pair(None, second) => write!(f, "_|{second}"),
            Self::Sink => write!(f, "_"),
            // Negating the magnitude of i64::MIN would overflow in the assembler.
            Self::Int(value @ i64::MIN) => write!(f, "{value:#x}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::F32(bits) => write!(f, "0f{bits:08X}"),
            Self::F64(bits) => write!(f, "0d{bits:016X}"),
            Self::Special(special) => write!(f, "{special}"),
            Self::Symbol(name) => write!(f, "{name}"),
            Self::Label(label) => write!(f, "{label}"),
            Self::Sum(base, offset) => write!(f, "{base}+{offset}"),
            Self::Address(base, 0) => write!(f, "[{base}]"),
            Self::Address(base, offset) => write!(f, "[{base}+{offset}]"),
            Self::Tensor(map, coordinates) => {
                write!(f, "[{map}, {{")?;
                separated(f, coordinates, ", ")?;
                write!(f, "}}]")
            }
            Self::Vector(elements) => {
                write!(f, "{{")?;
                separated(f, elements, ", ")?;
                write!(f, "}}")
            }
        }
    }
}

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}{}", prefix(self.class), self.index)
    }
}

impl Display for Label {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "$L{}", self.0)
    }
}
