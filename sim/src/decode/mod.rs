//! Turns instructions into closures over the rows of a register file.
//!
//! Each family of instructions takes the modifiers that it implements. One that is left over makes
//! the instruction an error, so nothing is ever executed with part of its meaning ignored.

mod access;
mod approximate;
mod barrier;
mod bulk;
mod carry;
mod collective;
mod convert;
mod floating;
mod integer;
mod matrix;
mod mbarrier;
mod operands;
mod packed;
mod warpgroup;

use crate::fault::Outcome;
use crate::registers::{Compute, Row, Slot};
use crate::spaces::Spaces;
use crate::warp::Warp;
use crate::wgmma::Multiply;
use minxla_ptx::{Arch, Feature, Instruction, Kernel, Label, Modifier, Opcode, Operand};
use minxla_ptx::{Special, Statement, Type};
use minxla_toolchain::{Code, Diagnostic, Result};
pub(crate) use operands::Symbols;
use operands::{Decoder, Layout, Refusal};
use std::collections::{HashMap, HashSet};

/// A kernel in executable form.
pub(crate) struct Decoded {
    /// Ends with an exit.
    pub steps: Vec<DecodedInstruction>,
    /// The registers of a warp that has not started, constants included.
    pub rows: Vec<Row>,
    pub specials: Vec<(Special, usize)>,
    /// Whether a barrier can leave some earlier access unordered: one of a warp that takes no part,
    /// or of work in flight.
    pub needs_clocks: bool,
    /// The registers with which a thread starts, for `setmaxnreg`.
    pub register_limit: Option<u32>,
}

pub(crate) struct DecodedInstruction {
    pub guard: Option<Slot>,
    pub line: u32,
    pub action: Action,
    /// How many it does for each lane.
    pub multiply_adds: u32,
    /// The rows of its registers that some other `wgmma` may hold.
    pub contested: Box<[usize]>,
}

/// An instruction that needs more than registers, given the mask of the lanes that execute it.
type Work = Box<dyn Fn(&mut Warp, &mut Spaces, u32) -> Outcome + Send + Sync>;

/// A wait on an mbarrier, which says whether its lanes go on. If not, it is tried again later.
type Poll = Box<dyn Fn(&mut Warp, &mut Spaces, u32, Patience) -> Outcome<bool> + Send + Sync>;

/// What a wait on an mbarrier does if its phase has not ended.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    Wait,
    /// Goes on, with false as its result.
    TimeOut,
    /// Reports a hang.
    Fail,
}

pub(crate) enum Action {
    Compute(Compute),
    Access(Work),
    /// Needs the lanes that its member mask names, or else a whole warp.
    Collective(Option<Slot>, Work),
    Poll(Poll),
    Meet(Rendezvous),
    Branch(usize),
    Exit,
    Trap,
}

/// An instruction that involves other warps, and so is left to the scheduler. All lanes of a warp
/// that have not exited execute it together.
pub(crate) enum Rendezvous {
    Barrier(Box<Barrier>),
    ClusterArrive { is_relaxed: bool },
    ClusterWait,
    Warpgroup(WarpgroupOp),
}

/// An instruction that the four warps of a warpgroup execute as one.
pub(crate) enum WarpgroupOp {
    Fence,
    Multiply(Box<Multiply>),
    Commit,
    Wait { pending: usize },
    SetRegisters { count: u32, is_increase: bool },
}

/// An arrival at a named barrier.
pub(crate) struct Barrier {
    pub id: Slot,
    /// The threads that take part, if not the whole block.
    pub count: Option<Slot>,
    pub is_aligned: bool,
    /// It is false for `bar.arrive`.
    pub waits: bool,
    pub vote: Option<Vote>,
}

/// The reduction of a `bar.red`.
pub(crate) struct Vote {
    pub to: Slot,
    pub predicate: Slot,
    /// From how many threads hold the predicate, and how many there are.
    pub result: fn(u32, u32) -> u32,
}

/// Decodes a kernel of a module for `arch`.
pub(crate) fn decode(kernel: &Kernel, arch: Arch, symbols: &Symbols) -> Result<Decoded> {
    let (mut instructions, mut labels) = (Vec::new(), HashMap::new());
    for statement in &kernel.body {
        match statement {
            Statement::Instruction(instruction, line) => instructions.push((instruction, *line)),
            Statement::Label(label) if labels.insert(*label, instructions.len()).is_some() => {
                let message = format!("`{}` has two labels of one name", kernel.name);
                return Err(Diagnostic::new(Code::PtxUnsupported, message));
            }
            Statement::Label(_) => {}
        }
    }
    let has_cas =
        instructions.iter().any(|(it, _)| it.modifiers.contains(&minxla_ptx::Modifier::Cas));
    let (mut layout, mut steps) = (Layout::new(symbols, has_cas), Vec::new());
    let mut needs_clocks = false;
    for (instruction, line) in instructions {
        let step = step(&mut Decoder::new(instruction, line, &mut layout), arch, &labels);
        needs_clocks |= step.as_ref().is_ok_and(|step| escapes_barriers(instruction, step));
        steps.push(step.map_err(|refusal| {
            let (code, why) = match refusal {
                Refusal::Unknown => {
                    (Code::PtxUnsupported, "is not implemented by the simulator".into())
                }
                Refusal::Malformed(why) => (Code::PtxInvalid, why),
            };
            let text = instruction.to_string();
            let name = text.split(' ').find(|word| !word.starts_with('@')).unwrap_or_default();
            Diagnostic::new(code, format!("PTX line {line}: `{name}` {why}"))
        })?);
    }
    keep_contested_registers(&mut steps);
    let contested = Box::default();
    steps.push(DecodedInstruction {
        guard: None,
        line: 0,
        action: Action::Exit,
        multiply_adds: 0,
        contested,
    });
    let Layout { rows, specials, .. } = layout;
    let register_limit = warpgroup::register_limit(kernel);
    Ok(Decoded { steps, rows, specials, needs_clocks, register_limit })
}

/// Whether an instruction is a reason for [`Decoded::needs_clocks`].
fn escapes_barriers(instruction: &Instruction, step: &DecodedInstruction) -> bool {
    match &step.action {
        Action::Meet(Rendezvous::Barrier(barrier)) => barrier.count.is_some(),
        Action::Meet(_) => true,
        _ => {
            instruction.opcode == Opcode::Mbarrier
                || instruction.modifiers.contains(&Modifier::Bulk)
        }
    }
}

/// Narrows [`DecodedInstruction::contested`] from all the registers of a step to those of some `wgmma`.
fn keep_contested_registers(steps: &mut [DecodedInstruction]) {
    let mut held = HashSet::new();
    for step in steps.iter_mut() {
        if let Action::Meet(Rendezvous::Warpgroup(WarpgroupOp::Multiply(multiply))) = &step.action {
            held.extend(multiply.held_registers().map(|slot| slot.row));
            // A `wgmma` checks its own.
            step.contested = Box::default();
        }
    }
    for step in steps {
        step.contested = step.contested.iter().copied().filter(|row| held.contains(row)).collect();
    }
}

fn step(
    d: &mut Decoder,
    arch: Arch,
    labels: &HashMap<Label, usize>,
) -> Result<DecodedInstruction, Refusal> {
    use Opcode::*;
    let is_float = d.instruction.types.last().is_some_and(|ty| ty.is_float());
    let feature = Feature::of(d.instruction);
    if feature >= Feature::Hopper && !arch.has(feature) {
        return Err(Refusal::Malformed(format!("needs `.target {}`", feature.arch())));
    }
    let has_type = |types: [Type; 2]| d.instruction.types.iter().any(|ty| types.contains(ty));
    let has_fp8 = has_type([Type::E4m3, Type::E5m2]);
    let has_fp8_pair = has_type([Type::E4m3x2, Type::E5m2x2]);
    let has = |modifier| d.instruction.modifiers.contains(&modifier);
    let action = match d.instruction.opcode {
        Wgmma => Action::Meet(Rendezvous::Warpgroup(warpgroup::wgmma(d)?)),
        Cvt if has_fp8_pair => Action::Compute(packed::convert_fp8(d)?),
        _ if has_fp8 || has_fp8_pair => return Err(Refusal::Unknown),
        Cvt if has(Modifier::Pack) => Action::Compute(packed::pack(d)?),
        Dp4a | Dp2a => Action::Compute(packed::dot(d)?),
        Add | Sub | Mad if has(Modifier::Cc) => Action::Compute(carry::arithmetic(d)?),
        Addc | Subc | Madc => Action::Compute(carry::arithmetic(d)?),
        Mul24 | Mad24 | Sad => Action::Compute(integer::arithmetic(d)?),
        Slct => Action::Compute(convert::slct(d)?),
        Testp => Action::Compute(floating::classify(d)?),
        Isspacep => Action::Compute(convert::isspacep(d)?),
        Activemask => Action::Compute(collective::active_mask(d)?),
        Match => collective::matching(d)?,
        // There is no time here.
        Nanosleep => d.operands().map(|[_]| Action::Compute(Box::new(|_, _| {})))?,
        Prefetch if !has(Modifier::Tensormap) => Action::Access(access::prefetch(d)?),
        Mov => Action::Compute(convert::mov(d)?),
        Cvt => Action::Compute(convert::cvt(d)?),
        Cvta => Action::Compute(convert::cvta(d)?),
        Selp => Action::Compute(convert::selp(d)?),
        Set | Setp => Action::Compute(convert::compare(d)?),
        Add | Sub | Mul | Mad | Div | Rem | Abs | Neg | Min | Max if !is_float => {
            Action::Compute(integer::arithmetic(d)?)
        }
        Add | Sub | Mul | Mad | Div | Rem | Abs | Neg | Min | Max | Fma | Copysign | Rcp | Sqrt
        | Rsqrt | Sin | Cos | Lg2 | Ex2 | Tanh => Action::Compute(floating::arithmetic(d)?),
        And | Or | Xor | Not | Lop3 | Shl | Shr | Shf | Popc | Clz | Brev | Bfind | Bfe | Bfi
        | Prmt | Cnot | Bmsk | Szext | Fns => Action::Compute(integer::bits(d)?),
        Ld | Ldu => Action::Access(access::load(d)?),
        St => Action::Access(access::store(d)?),
        Atom | Red => Action::Access(access::atomic(d)?),
        Cp if d.instruction.modifiers.contains(&Modifier::Bulk) => Action::Access(bulk::bulk(d)?),
        Cp => Action::Access(access::copy(d)?),
        Prefetch => Action::Access(bulk::prefetch(d)?),
        Griddepcontrol => Action::Access(barrier::dependent_launch(d)?),
        Membar | Fence => Action::Access(barrier::fence(d)?),
        Shfl => collective::shuffle(d)?,
        Vote | Redux => collective::reduce(d)?,
        Elect => collective::elect(d)?,
        Bar | Barrier => barrier::barrier(d)?,
        Mbarrier => mbarrier::mbarrier(d)?,
        Mapa => Action::Compute(mbarrier::mapa(d)?),
        Ldmatrix => matrix::load(d)?,
        Mma => matrix::multiply(d)?,
        Stmatrix => matrix::store(d)?,
        Setmaxnreg => Action::Meet(Rendezvous::Warpgroup(warpgroup::set_registers(d)?)),
        Bra => {
            d.take(Modifier::Uni);
            let target = match d.operands()? {
                [Operand::Label(label)] => labels.get(label),
                _ => None,
            };
            Action::Branch(*target.ok_or(Refusal::Malformed("goes to no label".into()))?)
        }
        Ret | Exit => {
            d.take(Modifier::Uni);
            d.operands().map(|[]| Action::Exit)?
        }
        Trap => d.operands().map(|[]| Action::Trap)?,
    };
    let guard = d.instruction.guard.map(|(reg, wanted)| {
        d.source(&if wanted { Operand::Reg(reg) } else { Operand::Not(reg) }, Type::Pred)
    });
    let guard = guard.transpose()?;
    let multiply_adds = match (d.instruction.opcode, &action) {
        (_, Action::Meet(Rendezvous::Warpgroup(WarpgroupOp::Multiply(multiply)))) => {
            64 * u32::from(multiply.shape.n) * u32::from(multiply.shape.k) / 128
        }
        (Mma, _) if d.instruction.modifiers.contains(&Modifier::M16n8k8) => 16 * 8 * 8 / 32,
        (Mma, _) => 16 * 8 * 16 / 32,
        (opcode, _) => u32::from(opcode == Fma),
    };
    d.finish()?;
    let contested = std::mem::take(&mut d.registers).into();
    Ok(DecodedInstruction { guard, line: d.line, action, multiply_adds, contested })
}
