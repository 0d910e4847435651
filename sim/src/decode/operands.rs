//! Gives operands their rows, and keeps track of the modifiers that were understood.

use crate::registers::{Compute, Extension, POISON, Registers, Row, Slot, lanewise};
use minxla_ptx::{Class, Instruction, Modifier, Opcode, Operand, Reg, Space, Special, Type};
use rustc_apfloat::Round;
use std::collections::HashMap;

/// Why an instruction cannot be executed.
pub(super) enum Refusal {
    Unknown,
    Malformed(String),
}

pub(super) type Result<T> = std::result::Result<T, Refusal>;

#[derive(PartialEq, Eq, Hash)]
enum Content {
    Register(Reg),
    Constant(u64),
    Special(Special),
    Sink,
    /// The flag that `add.cc` sets.
    Carry,
}

/// The space of each variable, and its address within that.
pub(crate) type Symbols<'a> = HashMap<&'a str, (Space, u64)>;

/// The rows of a kernel's register file, made as they are first used.
pub(super) struct Layout<'a> {
    symbols: &'a Symbols<'a>,
    places: HashMap<Content, usize>,
    pub rows: Vec<Row>,
    pub specials: Vec<(Special, usize)>,
    /// Whether the kernel has a compare-and-swap.
    pub has_cas: bool,
}

impl<'a> Layout<'a> {
    pub fn new(symbols: &'a Symbols<'a>, has_cas: bool) -> Self {
        Self { symbols, places: HashMap::new(), rows: Vec::new(), specials: Vec::new(), has_cas }
    }

    fn row(&mut self, content: Content) -> usize {
        *self.places.entry(content).or_insert_with_key(|content| {
            let row = self.rows.len();
            let words: &[u32] = match *content {
                Content::Constant(bits) => &[bits as u32, (bits >> 32) as u32],
                Content::Register(Reg { class: Class::B64, .. }) | Content::Sink => &[POISON; 2],
                Content::Register(_) | Content::Carry => &[POISON],
                Content::Special(special) => {
                    self.specials.push((special, row));
                    &[POISON]
                }
            };
            self.rows.extend(words.iter().map(|&word| Row([word; 32])));
            row
        })
    }
}

/// `[base+offset]`
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    base: Slot,
    offset: u64,
}

impl Pointer {
    pub fn plus(self, bytes: u32) -> Self {
        Self { offset: self.offset.wrapping_add(bytes.into()), ..self }
    }

    pub fn is_based_on(self, register: Slot) -> bool {
        self.base.row == register.row
    }

    /// The address in each lane. One with a 32-bit base wraps at that width.
    #[inline(never)]
    pub fn addresses(self, registers: &Registers) -> [u64; 32] {
        let mut addresses = registers.read(self.base);
        for address in &mut addresses {
            *address = self.base.extension.apply(address.wrapping_add(self.offset));
        }
        addresses
    }
}

/// One instruction being decoded.
pub(super) struct Decoder<'a, 'b> {
    pub instruction: &'a Instruction,
    pub line: u32,
    /// The rows of the registers that it names.
    pub registers: Vec<usize>,
    unused: Vec<Modifier>,
    pub layout: &'a mut Layout<'b>,
}

fn malformed<T>(why: String) -> Result<T> {
    Err(Refusal::Malformed(why))
}

impl<'a, 'b> Decoder<'a, 'b> {
    pub fn new(instruction: &'a Instruction, line: u32, layout: &'a mut Layout<'b>) -> Self {
        let unused = instruction.modifiers.clone();
        Self { instruction, line, registers: Vec::new(), unused, layout }
    }

    pub fn finish(&self) -> Result<()> {
        if self.unused.is_empty() { Ok(()) } else { Err(Refusal::Unknown) }
    }

    pub fn take(&mut self, modifier: Modifier) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    #[inline(never)]
    pub fn take_any(&mut self, choices: &[Modifier]) -> Option<Modifier> {
        let at = self.unused.iter().position(|modifier| choices.contains(modifier))?;
        Some(self.unused.remove(at))
    }

    /// Takes one of `choices`, which the instruction must have.
    pub fn need(&mut self, choices: &[Modifier]) -> Result<Modifier> {
        self.take_any(choices).ok_or(Refusal::Unknown)
    }

    /// The meaning of the modifier in `table` that the instruction has, if it has one.
    pub fn choose<T: Copy>(&mut self, table: &[(Modifier, T)]) -> Option<T> {
        table.iter().find(|&&(modifier, _)| self.take(modifier)).map(|&(_, meaning)| meaning)
    }

    pub fn rounding(&mut self) -> Option<Round> {
        self.choose(&[
            (Modifier::Rn, Round::NearestTiesToEven),
            (Modifier::Rz, Round::TowardZero),
            (Modifier::Rm, Round::TowardNegative),
            (Modifier::Rp, Round::TowardPositive),
        ])
    }

    pub fn space(&mut self) -> Option<Space> {
        self.choose(&[
            (Modifier::Shared, Space::Shared),
            (Modifier::SharedCta, Space::Shared),
            (Modifier::Global, Space::Global),
            (Modifier::Local, Space::Local),
            (Modifier::Param, Space::Param),
            (Modifier::Const, Space::Const),
        ])
    }

    pub fn types<const N: usize>(&self) -> Result<[Type; N]> {
        self.instruction.types[..].try_into().map_err(|_| Refusal::Unknown)
    }

    pub fn operands<const N: usize>(&self) -> Result<&'a [Operand; N]> {
        let operands = &self.instruction.operands[..];
        operands.try_into().or_else(|_| self.miscounted(N))
    }

    /// Many instructions have forms with a further operand, which are not implemented.
    fn miscounted<T>(&self, wanted: usize) -> Result<T> {
        match self.instruction.operands.len() {
            given if given > wanted => Err(Refusal::Unknown),
            given => malformed(format!("takes {wanted} operands, not {given}")),
        }
    }

    pub fn carry(&mut self) -> Slot {
        self.slot(Content::Carry, false, Type::Pred)
    }

    /// The space that it names, or else that of the variable which its address names.
    pub fn space_of_address(&mut self) -> Option<Space> {
        self.space().or_else(|| {
            self.instruction.operands.iter().find_map(|operand| match operand {
                Operand::Address(base, _) => match &**base {
                    Operand::Symbol(name) => Some(self.layout.symbols.get(name.as_str())?.0),
                    _ => None,
                },
                _ => None,
            })
        })
    }

    /// The one operand of a `wait_group`: how many groups it leaves running.
    pub fn group_count(&self) -> Result<u32> {
        match self.operands()? {
            &[Operand::Int(pending @ 0..0x1_0000)] => Ok(pending as u32),
            _ => malformed("needs a constant".into()),
        }
    }

    /// The destination and the sources of an instruction that has nothing else.
    pub fn signature<const N: usize>(
        &mut self,
        to: Type,
        from: [Type; N],
    ) -> Result<(Slot, [Slot; N])> {
        let operands = &self.instruction.operands;
        if operands.len() != N + 1 {
            return self.miscounted(N + 1);
        }
        let to = self.destination(&operands[0], to)?;
        let mut sources = [to; N];
        for ((source, operand), ty) in sources.iter_mut().zip(&operands[1..]).zip(from) {
            *source = self.source(operand, ty)?;
        }
        Ok((to, sources))
    }

    pub fn destination(&mut self, operand: &Operand, ty: Type) -> Result<Slot> {
        match operand {
            Operand::Reg(_) => self.source(operand, ty),
            Operand::Sink => Ok(self.slot(Content::Sink, true, ty)),
            Operand::Pair(..) | Operand::Vector(_) => Err(Refusal::Unknown),
            _ => malformed("has a destination that is no register".into()),
        }
    }

    pub fn source(&mut self, operand: &Operand, ty: Type) -> Result<Slot> {
        let content = match operand {
            &(Operand::Reg(reg) | Operand::Not(reg)) => {
                // Only these may use the low part of a wider register.
                let lenient = matches!(
                    self.instruction.opcode,
                    Opcode::Ld | Opcode::Ldu | Opcode::St | Opcode::Cvt
                );
                let (bits, negated) = (reg.class.ty().bits(), matches!(operand, Operand::Not(_)));
                let fits = bits == ty.bits() || lenient && bits > ty.bits() && ty != Type::Pred;
                if !fits || negated && ty != Type::Pred {
                    return malformed(format!("has a {bits}-bit register where it needs a .{ty}"));
                }
                let slot = self.slot(Content::Register(reg), bits == 64, ty);
                self.registers.push(slot.row);
                return Ok(Slot { flip: negated.into(), ..slot });
            }
            &Operand::Special(special) => {
                return Ok(self.slot(Content::Special(special), false, ty));
            }
            Operand::Symbol(name) => Content::Constant(self.address_of(name)?),
            Operand::Sum(base, offset) => match &**base {
                Operand::Symbol(name) => {
                    Content::Constant(self.address_of(name)?.wrapping_add_signed(*offset))
                }
                _ => return Err(Refusal::Unknown),
            },
            constant => Content::Constant(constant.bits(ty).ok_or(Refusal::Unknown)?),
        };
        Ok(self.slot(content, ty.bits() == 64, ty))
    }

    fn address_of(&self, name: &str) -> Result<u64> {
        match self.layout.symbols.get(name) {
            Some(&(_, address)) => Ok(address),
            None => malformed(format!("uses `{name}`, which is not declared")),
        }
    }

    /// The `count` elements of a vector. A single one need not be in braces.
    pub fn elements(&self, operand: &'a Operand, count: usize) -> Result<&'a [Operand]> {
        let elements = match operand {
            Operand::Vector(elements) => elements,
            single => std::slice::from_ref(single),
        };
        if elements.len() != count {
            return malformed(format!("has {} elements where it needs {count}", elements.len()));
        }
        Ok(elements)
    }

    pub fn sources(&mut self, operand: &'a Operand, count: usize, ty: Type) -> Result<Vec<Slot>> {
        self.elements(operand, count)?.iter().map(|element| self.source(element, ty)).collect()
    }

    pub fn destinations(
        &mut self,
        operand: &'a Operand,
        count: usize,
        ty: Type,
    ) -> Result<Vec<Slot>> {
        self.elements(operand, count)?.iter().map(|element| self.destination(element, ty)).collect()
    }

    pub fn pointer(&mut self, operand: &Operand) -> Result<Pointer> {
        let Operand::Address(base, offset) = operand else {
            return malformed("needs an address in brackets".into());
        };
        let narrow = matches!(**base, Operand::Reg(Reg { class: Class::B32, .. }));
        let base = self.source(base, if narrow { Type::U32 } else { Type::U64 })?;
        Ok(Pointer { base, offset: *offset as u64 })
    }

    fn slot(&mut self, content: Content, wide: bool, ty: Type) -> Slot {
        Slot { row: self.layout.row(content), wide, flip: 0, extension: Extension::new(ty) }
    }

    /// An instruction that computes each lane's `to` from its `from`, extended to 64 bits.
    pub fn map<const N: usize>(
        &mut self,
        to: Type,
        from: [Type; N],
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result<Compute> {
        let (to, from) = self.signature(to, from)?;
        Ok(lanewise(to, from, f))
    }
}
