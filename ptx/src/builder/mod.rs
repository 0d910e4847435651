//! Writes a kernel as structured code over typed values.
//!
//! A pure instruction is emitted once, and as far out of the enclosing loops as its operands allow.
//! A template can therefore ask for an address where it needs it, and rely on the parts that do not
//! change being computed before the loop. Nothing moves out of a conditional.

mod hopper;
mod instructions;

pub use hopper::{BoxLoad, LeftOperand, SharedOperand, Sums};
pub use instructions::{Address, NamedBarrier};

use crate::{Feature, Instruction, Kernel, Label, Modifier, Module, Opcode, Operand, Reg};
use crate::{Space, Statement, Target, Type, Variable};
use std::collections::HashMap;

/// A constant, or a register with the type that its bits have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    source: Source,
    ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Source {
    Constant(u64),
    /// Written once, in the scope at this depth.
    Fixed(Reg, usize),
    /// Made by [`Builder::variable`].
    Changing(Reg),
}

impl Value {
    /// The integer, or the f32 or f64 with these bits.
    pub fn constant(ty: Type, bits: u64) -> Self {
        Self { source: Source::Constant(bits), ty }
    }

    /// An integer.
    pub fn int(ty: Type, value: i64) -> Self {
        Self::constant(ty, value as u64)
    }

    /// The f32 or f64 nearest to `value`.
    pub fn float(ty: Type, value: f64) -> Self {
        let single = (value as f32).to_bits().into();
        Self::constant(ty, if ty == Type::F64 { value.to_bits() } else { single })
    }

    /// Its type.
    pub fn ty(self) -> Type {
        self.ty
    }

    /// The number that it is, if it is a constant of an integer type.
    pub fn as_integer(self) -> Option<i128> {
        match self.operand() {
            Operand::Int(bits) if self.ty.is_signed() => Some(bits.into()),
            Operand::Int(bits) => Some((bits as u64).into()),
            _ => None,
        }
    }

    /// The same bits under another type of that width.
    pub fn cast(self, ty: Type) -> Self {
        Self { ty, ..self }
    }

    /// How deep in loops and conditionals it is defined. Constants come before everything.
    pub fn depth(self) -> usize {
        match self.source {
            Source::Constant(_) => 0,
            Source::Fixed(_, depth) => depth,
            Source::Changing(_) => usize::MAX,
        }
    }

    fn reg(self) -> Option<Reg> {
        match self.source {
            Source::Constant(_) => None,
            Source::Fixed(reg, _) | Source::Changing(reg) => Some(reg),
        }
    }

    #[inline(never)]
    fn operand(self) -> Operand {
        match (self.source, self.ty) {
            (Source::Fixed(reg, _) | Source::Changing(reg), _) => Operand::Reg(reg),
            (Source::Constant(bits), Type::F32) => Operand::F32(bits as u32),
            (Source::Constant(bits), Type::F64) => Operand::F64(bits),
            (Source::Constant(bits), ty) => {
                let unused = if ty.is_signed() || ty == Type::Pred { 64 - ty.bits() } else { 0 };
                let bits = bits & u64::MAX >> (64 - ty.bits());
                Operand::Int((bits << unused) as i64 >> unused)
            }
        }
    }
}

/// One register as itself, and several as a vector.
fn vector(values: &[Value]) -> Operand {
    match values {
        [value] => value.operand(),
        _ => Operand::Vector(values.iter().map(|value| value.operand()).collect()),
    }
}

/// The kernel's body, a loop's, or a conditional's.
#[derive(Default)]
struct Scope {
    statements: Vec<Statement>,
    /// The results of its pure instructions, by the instruction without its destination.
    known: HashMap<Instruction, Vec<Value>>,
    is_loop: bool,
}

/// A kernel under construction.
pub struct Builder {
    kernel: Kernel,
    target: Target,
    /// The newest instructions that it may use, of those that the GPU has.
    newest: Feature,
    /// The scopes around `current`, outermost first.
    outer: Vec<Scope>,
    current: Scope,
    labels: u32,
    uses_shared: bool,
    shared_alignment: u32,
    forbids_unrolling: bool,
    /// Whether no memory that it loads from is written while it runs.
    only_reads: bool,
    /// The variables of its module in global memory.
    globals: Vec<Variable>,
    /// What stands for the barrier of the whole block, if only some of its threads are at work.
    block_barrier: Option<NamedBarrier>,
    repeated_instructions: u64,
}

type LoopBody<'a> = Box<dyn FnOnce(&mut Builder, Value) + 'a>;

const SHARED: &str = "shared";

impl Builder {
    /// Starts a kernel that takes `pointers` addresses in global memory, and will run on `target`.
    pub fn new(name: &str, pointers: usize, target: Target) -> Self {
        let parameter = |i| variable(format!("arg{i}"), Space::Param, Type::U64, 8, Some(1));
        let parameters = (0..pointers).map(parameter).collect();
        let kernel = Kernel { name: name.into(), parameters, ..Kernel::default() };
        let (outer, current) = Default::default();
        Self {
            kernel,
            target,
            newest: Feature::Wgmma,
            outer,
            current,
            labels: 0,
            uses_shared: false,
            shared_alignment: 16,
            forbids_unrolling: false,
            only_reads: true,
            globals: Vec::new(),
            block_barrier: None,
            repeated_instructions: 0,
        }
    }

    /// The same, with no instructions newer than those of `newest`.
    pub fn limited_to(self, newest: Feature) -> Self {
        Self { newest, ..self }
    }

    /// Whether the kernel may use the instructions of `feature`.
    pub fn has(&self, feature: Feature) -> bool {
        feature <= self.newest && self.target.has(feature)
    }

    /// The GPU that the kernel will run on.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Lets a thread have every register. Left to itself, ptxas spills a few to fit one more block.
    pub fn favour_registers(&mut self) {
        self.fit_blocks(1);
    }

    /// Lets a thread have as many registers as leave room for `blocks` on a multiprocessor.
    pub fn fit_blocks(&mut self, blocks: u32) {
        self.kernel.min_blocks = Some(blocks);
    }

    /// Keeps ptxas from unrolling any loop.
    pub fn forbid_unrolling(&mut self) {
        self.forbids_unrolling = true;
    }

    /// Starts dynamic shared memory at a multiple of `bytes`.
    pub fn align_shared(&mut self, bytes: u32) {
        self.shared_alignment = self.shared_alignment.max(bytes);
    }

    /// Allows a thread to overwrite what it has loaded, provided that it does not load that again.
    pub fn allow_overwriting(&mut self) {
        self.only_reads = false;
    }

    /// From now on, takes the threads that meet at `barrier` for the whole block. With none, takes
    /// all of them again.
    pub fn narrow_block_barrier(&mut self, barrier: Option<NamedBarrier>) {
        self.block_barrier = barrier;
    }

    /// How many instructions the counted loops so far run in their later iterations, at most.
    pub fn repeated_instructions(&self) -> u64 {
        self.repeated_instructions
    }

    /// Ends a kernel for blocks of `threads`. It declares the oldest PTX and GPU that it can.
    pub fn finish(mut self, threads: u32) -> Module {
        self.push(Instruction::new(Opcode::Ret, &[], &[], []));
        let features = self.current.statements.iter().filter_map(|statement| match statement {
            Statement::Instruction(instruction, _) => Some(Feature::of(instruction)),
            Statement::Label(_) => None,
        });
        let newest = features.fold(Feature::Baseline, Feature::max);
        let shared = variable(SHARED.into(), Space::Shared, Type::B8, self.shared_alignment, None);
        let max_threads = Some([threads, 1, 1]);
        let kernels = vec![Kernel { body: self.current.statements, max_threads, ..self.kernel }];
        Module {
            version: newest.ptx_version(),
            target: newest.arch(),
            forbids_unrolling: self.forbids_unrolling,
            variables: self.globals.into_iter().chain(self.uses_shared.then_some(shared)).collect(),
            kernels,
        }
    }

    /// A register that starts as `initial` and can be changed with [`update`](Self::update).
    pub fn variable(&mut self, initial: Value) -> Value {
        let variable = self.unset_variable(initial.ty);
        self.push(copy(variable, initial));
        variable
    }

    /// A [`variable`](Self::variable) that must be written before it is read.
    pub fn unset_variable(&mut self, ty: Type) -> Value {
        Value { source: Source::Changing(self.kernel.declare(ty, 1)), ty }
    }

    /// Sets a variable to what `compute` returns. That value must not be used afterwards.
    pub fn update(&mut self, variable: Value, compute: impl FnOnce(&mut Self) -> Value) {
        let start = self.current.statements.len();
        let value = compute(self);
        self.move_into(variable, value, start);
    }

    /// Sets `variable` to a `value` that the statements from `start` on have computed.
    fn move_into(&mut self, variable: Value, value: Value, start: usize) {
        // What is computed from a variable is not remembered, so it can go straight to its place.
        if let Source::Changing(reg) = value.source
            && let [.., Statement::Instruction(last, _)] = &mut self.current.statements[start..]
            && let Some(destination) =
                last.operands.first_mut().filter(|d| **d == Operand::Reg(reg))
            && last.guard.is_none()
        {
            *destination = variable.operand();
        } else {
            self.push(copy(variable, value));
        }
    }

    /// Sets several variables at once, each perhaps from the others.
    pub fn assign(&mut self, variables: &[Value], values: &[Value]) {
        let values = Vec::from_iter(values.iter().map(|&value| self.settle(value)));
        variables
            .iter()
            .zip(values)
            .for_each(|(&variable, value)| self.push(copy(variable, value)));
    }

    /// What `value` is now, as a value that stays so. What is computed from that can be shared.
    pub fn settle(&mut self, value: Value) -> Value {
        if !matches!(value.source, Source::Changing(_)) {
            return value;
        }
        let source = Source::Fixed(self.kernel.declare(value.ty, 1), self.outer.len());
        self.push(copy(Value { source, ..value }, value));
        Value { source, ..value }
    }

    /// Runs `body` in the threads for which `condition` holds.
    pub fn when<T>(&mut self, condition: Value, body: impl FnOnce(&mut Self) -> T) -> T {
        let end = self.label();
        self.branch(condition, false, end);
        let result = self.scope(false, body);
        self.place(end);
        result
    }

    /// Runs `body(true)` in the threads for which `condition` holds, and `body(false)` in the others.
    pub fn either(&mut self, condition: Value, mut body: impl FnMut(&mut Self, bool)) {
        let end = self.label();
        self.when(condition, |b| {
            body(b, true);
            b.jump(end, None);
        });
        self.scope(false, |b| body(b, false));
        self.place(end);
    }

    /// Runs `body` with a counter from 0 up to `count`, which is at least 1.
    pub fn repeat(&mut self, count: u64, body: impl FnOnce(&mut Self, Value)) {
        self.repeat_boxed(count, Box::new(body));
    }

    /// Not generic, so that it is compiled once and not for each template's loop.
    fn repeat_boxed(&mut self, count: u64, body: LoopBody) {
        let ty = if count <= i32::MAX as u64 { Type::S32 } else { Type::S64 };
        let counter = self.variable(Value::int(ty, 0));
        self.repeat_while(|b| {
            // Within one pass the counter does not change.
            let fixed = counter.reg().map(|reg| Source::Fixed(reg, b.outer.len()));
            let repeated_before = b.repeated_instructions;
            body(b, Value { source: fixed.unwrap_or(counter.source), ty });
            b.update(counter, |b| b.add(counter, Value::int(ty, 1)));

            let in_inner_loops = b.repeated_instructions - repeated_before;
            let iteration = in_inner_loops.saturating_add(b.current.statements.len() as u64);
            let later = iteration.saturating_mul(count.saturating_sub(1));
            b.repeated_instructions = b.repeated_instructions.saturating_add(later);
            b.compare(Modifier::Lt, counter, Value::constant(ty, count))
        });
    }

    /// Runs `body` once, and again for as long as it returns true.
    pub fn repeat_while(&mut self, body: impl FnOnce(&mut Self) -> Value) {
        let top = self.label();
        self.scope(true, |b| {
            b.place(top);
            let again = body(b);
            b.branch(again, true, top);
        });
    }

    /// Runs `body`, out of which nothing moves, and whose values are not shared with what follows.
    pub fn isolated(&mut self, body: impl FnOnce(&mut Self)) {
        self.scope(false, body);
    }

    fn scope<T>(&mut self, is_loop: bool, body: impl FnOnce(&mut Self) -> T) -> T {
        self.enter_scope(is_loop);
        let result = body(self);
        self.leave_scope();
        result
    }

    #[inline(never)]
    fn enter_scope(&mut self, is_loop: bool) {
        let inner = Scope { is_loop, ..Scope::default() };
        self.outer.push(std::mem::replace(&mut self.current, inner));
    }

    #[inline(never)]
    fn leave_scope(&mut self) {
        let inner = std::mem::replace(&mut self.current, self.outer.pop().unwrap_or_default());
        self.current.statements.extend(inner.statements);
    }

    fn place(&mut self, label: Label) {
        self.current.statements.push(Statement::Label(label));
    }

    fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    fn branch(&mut self, condition: Value, wanted: bool, to: Label) {
        let guard = self.in_register(condition).reg().map(|reg| (reg, wanted));
        self.jump(to, guard);
    }

    fn jump(&mut self, to: Label, guard: Option<(Reg, bool)>) {
        self.push(Instruction {
            guard,
            ..Instruction::new(Opcode::Bra, &[], &[], [Operand::Label(to)])
        });
    }

    #[inline(never)]
    fn push(&mut self, instruction: Instruction) {
        self.current.statements.push(Statement::Instruction(instruction, 0));
    }

    fn guard(&mut self, condition: Option<Value>) -> Option<(Reg, bool)> {
        Some((self.in_register(condition?).reg()?, true))
    }

    /// Emits `instruction`, which lacks its destination, for `count` results of type `ty`. They are
    /// zero where its guard fails. It may be shared and moved if they depend only on `inputs`.
    fn define(
        &mut self,
        mut instruction: Instruction,
        (ty, count): (Type, usize),
        inputs: Option<&[Value]>,
    ) -> Vec<Value> {
        let here = self.outer.len();
        let depth =
            inputs.map(|inputs| inputs.iter().map(|input| input.depth()).max().unwrap_or(0));
        let changing = depth.is_some_and(|depth| depth > here);
        let key = depth.filter(|_| !changing).map(|_| instruction.clone());
        let scopes = || self.outer.iter().chain([&self.current]);
        if let Some(known) = key.as_ref().and_then(|key| scopes().find_map(|s| s.known.get(key))) {
            return known.iter().map(|value| value.cast(ty)).collect();
        }
        let conditional = scopes().enumerate().filter(|(_, scope)| !scope.is_loop).last();
        let depth = depth.unwrap_or(here).clamp(conditional.map_or(0, |(depth, _)| depth), here);

        let source = |reg| if changing { Source::Changing(reg) } else { Source::Fixed(reg, depth) };
        let results: Vec<_> =
            (0..count).map(|_| Value { source: source(self.kernel.declare(ty, 1)), ty }).collect();
        let scope = self.outer.get_mut(depth).unwrap_or(&mut self.current);
        let cleared = results.iter().filter(|_| instruction.guard.is_some());
        let zeros = cleared.map(|&result| copy(result, Value::constant(ty, 0)));
        scope.statements.extend(zeros.map(|zero| Statement::Instruction(zero, 0)));
        instruction.operands.insert(0, vector(&results));
        scope.statements.push(Statement::Instruction(instruction, 0));
        scope.known.extend(key.map(|key| (key, results.clone())));
        results
    }
}

fn copy(to: Value, from: Value) -> Instruction {
    let ty = crate::Class::of(to.ty).ty();
    Instruction::new(Opcode::Mov, &[], &[ty], [to.operand(), from.operand()])
}

fn variable(name: String, space: Space, ty: Type, align: u32, length: Option<u32>) -> Variable {
    Variable { name, space, ty, align, length, initial: Vec::new() }
}
