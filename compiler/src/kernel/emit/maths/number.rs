//! Registers with operators, so that formulas read as formulas.

use minxla_ptx::{Builder, Modifier, Opcode, Type, Value};
use std::cell::RefCell;

/// A float, an integer or a predicate. Arithmetic with an `f64` takes that in the number's type.
#[derive(Clone, Copy)]
pub(crate) struct Number<'a> {
    builder: &'a dyn SharedBuilder,
    value: Value,
}

/// The builder that all the numbers of a formula emit into. The trait hides the lifetime of its
/// borrow.
trait SharedBuilder {
    fn write(&self, instruction: &mut dyn FnMut(&mut Builder) -> Value) -> Value;
}

impl SharedBuilder for RefCell<&mut Builder> {
    fn write(&self, instruction: &mut dyn FnMut(&mut Builder) -> Value) -> Value {
        instruction(&mut self.borrow_mut())
    }
}

/// Emits `formula` of `args`.
pub(crate) fn on<const N: usize>(
    b: &mut Builder,
    args: [Value; N],
    formula: impl FnOnce([Number; N]) -> Number,
) -> Value {
    let builder = RefCell::new(b);
    formula(args.map(|value| Number { builder: &builder, value })).value
}

impl Number<'_> {
    fn emit(self, mut instruction: impl FnMut(&mut Builder, Value) -> Value) -> Self {
        Self { value: self.builder.write(&mut |b| instruction(b, self.value)), ..self }
    }

    /// One of two things, for an f32 and for an f64.
    pub(super) fn by_width<T>(self, single: T, double: T) -> T {
        if self.value.ty().bits() == 64 { double } else { single }
    }

    pub(super) fn fraction_bits(self) -> f64 {
        self.by_width(23.0, 52.0)
    }

    /// The bias of its exponent.
    pub(super) fn bias(self) -> f64 {
        self.by_width(127.0, 1023.0)
    }

    /// The constant of its type.
    #[inline(never)]
    pub(super) fn like(self, value: f64) -> Self {
        let ty = self.value.ty();
        let value =
            if ty.is_float() { Value::float(ty, value) } else { Value::int(ty, value as i64) };
        Self { value, ..self }
    }

    pub(super) fn like_bits(self, bits: u64) -> Self {
        Self { value: Value::constant(self.value.ty(), bits), ..self }
    }

    /// A constant as `N` parts of this number's type, each what those before it leave over. The
    /// constant is the sum of `high` and the ever smaller `lows`.
    pub(super) fn parts<const N: usize>(self, high: f64, mut lows: &[f64]) -> [Self; N] {
        let mut rest = high;
        std::array::from_fn(|_| {
            // The next term is taken in once the rest is small enough not to round it away.
            if let [next, others @ ..] = lows
                && rest.abs() < next.abs() * 1e9
            {
                rest += next;
                lows = others;
            }
            let part = self.by_width((rest as f32).into(), rest);
            rest -= part;
            self.like(part)
        })
    }

    pub(super) fn cast(self, ty: Type) -> Self {
        Self { value: self.value.cast(ty), ..self }
    }

    /// A float's bits as a signed integer.
    pub(super) fn bits(self) -> Self {
        self.cast(self.by_width(Type::S32, Type::S64))
    }

    pub(super) fn as_float(self) -> Self {
        self.cast(self.by_width(Type::F32, Type::F64))
    }

    #[inline(never)]
    pub(super) fn convert(self, ty: Type, modifiers: &[Modifier]) -> Self {
        self.emit(|b, x| {
            if x.ty() == ty && modifiers.is_empty() { x } else { b.convert(ty, modifiers, x) }
        })
    }

    /// To a whole number, in the way that `mode` says.
    pub(super) fn round(self, mode: Modifier) -> Self {
        self.convert(self.value.ty(), &[mode])
    }

    #[inline(never)]
    pub(super) fn abs(self) -> Self {
        self.emit(|b, x| b.op(Opcode::Abs, &[], &[x]))
    }

    /// The `.approx` form of `opcode`, on an f32.
    pub(super) fn approximate(self, opcode: Opcode) -> Self {
        self.emit(|b, x| b.op(opcode, &[Modifier::Approx], &[x]))
    }

    /// The same with subnormal arguments and results taken as zero, which is a single instruction.
    pub(super) fn approximate_flushing(self, opcode: Opcode) -> Self {
        self.emit(|b, x| b.op(opcode, &[Modifier::Approx, Modifier::Ftz], &[x]))
    }

    pub(super) fn with_sign_of(self, other: Self) -> Self {
        self.emit(|b, x| b.op(Opcode::Copysign, &[], &[other.value, x]))
    }

    /// `self × factor + addend`, rounded once.
    #[inline(never)]
    pub(super) fn fma(self, factor: Self, addend: Self) -> Self {
        self.emit(|b, x| b.mul_add(x, factor.value, addend.value))
    }

    /// The high half of a product of integers.
    pub(super) fn times_high(self, other: Self) -> Self {
        self.emit(|b, x| b.op(Opcode::Mul, &[Modifier::Hi], &[x, other.value]))
    }

    #[inline(never)]
    pub(super) fn is(self, relation: Modifier, other: Self) -> Self {
        self.emit(|b, x| b.compare(relation, x, other.value))
    }

    pub(super) fn below(self, bound: f64) -> Self {
        self.is(Modifier::Lt, self.like(bound))
    }

    pub(super) fn equals(self, value: f64) -> Self {
        self.is(Modifier::Eq, self.like(value))
    }

    pub(super) fn above(self, bound: f64) -> Self {
        self.is(Modifier::Gt, self.like(bound))
    }

    #[inline(never)]
    pub(super) fn select(self, then: Self, otherwise: Self) -> Self {
        self.emit(|b, condition| b.select(condition, then.value, otherwise.value))
    }

    /// `Σ coefficient(i) × self^i` for `i` in `0..terms`, by Horner's rule.
    pub(super) fn series(self, terms: u32, coefficient: impl Fn(u32) -> f64) -> Self {
        let last = self.like(coefficient(terms - 1));
        (0..terms - 1).rfold(last, |sum, i| sum.fma(self, self.like(coefficient(i))))
    }

    /// `rare(argument)` if this condition holds, and otherwise `usual`. Unlike a select this
    /// branches, so only the threads that need `rare` pay for it.
    pub(super) fn branch<const N: usize>(
        self,
        rare: impl Fn(Number) -> [Number; N],
        argument: Self,
        usual: [Self; N],
    ) -> [Self; N] {
        let mut values = usual.map(|it| it.value);
        self.emit(|b, condition| {
            let variables = values.map(|it| b.variable(it));
            b.when(condition, |b| {
                let builder = RefCell::new(&mut *b);
                let new = rare(Number { builder: &builder, value: argument.value });
                let new = new.map(|it| it.value);
                b.assign(&variables, &new);
            });
            values = variables.map(|it| b.settle(it));
            condition
        });
        values.map(|value| Self { value, ..self })
    }

    /// Replaces `state` by `step` of it for as long as `goes_on` holds. Unlike a select this
    /// branches, so a thread pays only for the steps that it takes.
    pub(super) fn iterate<const N: usize>(
        state: [Self; N],
        goes_on: impl for<'b> Fn([Number<'b>; N]) -> Number<'b>,
        step: impl for<'b> Fn([Number<'b>; N]) -> [Number<'b>; N],
    ) -> [Self; N] {
        let mut values = state.map(|it| it.value);
        state[0].emit(|b, first| {
            let variables = values.map(|it| b.variable(it));
            let starts = on(b, values, &goes_on);
            b.when(starts, |b| {
                b.repeat_while(|b| {
                    let old = variables.map(|it| b.settle(it));
                    let builder = RefCell::new(&mut *b);
                    let new = step(old.map(|value| Number { builder: &builder, value }))
                        .map(|it| it.value);
                    b.assign(&variables, &new);
                    on(b, new, &goes_on)
                })
            });
            values = variables.map(|it| b.settle(it));
            first
        });
        values.map(|value| Self { value, ..state[0] })
    }
}

impl std::ops::Neg for Number<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.emit(|b, x| b.op(Opcode::Neg, &[], &[x]))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $constant:expr, |$b:ident, $x:ident, $y:ident| $emit:expr;)*) => {$(
        impl std::ops::$trait for Number<'_> {
            type Output = Self;

            fn $method(self, Self { value: $y, .. }: Self) -> Self {
                self.emit(|$b, $x| $emit)
            }
        }

        impl std::ops::$trait<f64> for Number<'_> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.$method($constant.map_or(self, |ty| self.cast(ty)).like(other))
            }
        }
    )*};
}

// The distance of a shift has 32 bits, whatever is shifted.
operators! {
    Add add None, |b, x, y| b.add(x, y);
    Sub sub None, |b, x, y| b.sub(x, y);
    Mul mul None, |b, x, y| b.mul(x, y);
    Div div None, |b, x, y| b.div(x, y);
    BitAnd bitand None, |b, x, y| b.bitwise(Opcode::And, &[x, y]);
    BitOr bitor None, |b, x, y| b.bitwise(Opcode::Or, &[x, y]);
    Shl shl Some(Type::U32), |b, x, y| b.bitwise(Opcode::Shl, &[x, y]);
    Shr shr Some(Type::U32), |b, x, y| b.op(Opcode::Shr, &[], &[x, y]);
}
