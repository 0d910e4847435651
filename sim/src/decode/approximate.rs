//! The error of the `.approx` instructions on f32, and of `div.full`.
//!
//! Each result is as far from the true one as the PTX manual allows, so a kernel that is accurate
//! enough here is so on any GPU. As on a GPU, equal operands give equal results: a hash of them decides
//! which way the error goes. Zeros, infinities and NaN, which the manual tabulates, stay exact.
//! So do results that only need an exponent, as on a GPU: NVIDIA's own `tanh` of an f64 relies on that.

use minxla_ptx::Opcode;
use std::f64::consts::TAU;

/// How far a result may be from the true one.
enum Allowance {
    /// This many floats from the nearest.
    Ulps(i32),
    Distance(f64),
}

/// What the manual allows `opcode`, whose true result at `x` is `exact`.
fn allowance(opcode: Opcode, x: f64, exact: f64) -> Allowance {
    let absolute = |log_2: f64| Allowance::Distance(log_2.exp2());
    let relative = |log_2: f64| Allowance::Distance(log_2.exp2() * exact.abs());
    match opcode {
        Opcode::Rcp => Allowance::Ulps(1),
        Opcode::Div | Opcode::Ex2 => Allowance::Ulps(2),
        Opcode::Sqrt => relative(-23.0),
        Opcode::Rsqrt => relative(-22.9),
        Opcode::Tanh => relative(-11.0),
        Opcode::Lg2 if 0.5 < x && x < 2.0 => absolute(-22.0),
        Opcode::Lg2 => relative(-22.0),
        Opcode::Sin | Opcode::Cos if x.abs() <= TAU => absolute(-20.5),
        // Past 100π the manual promises nothing.
        Opcode::Sin | Opcode::Cos => absolute(-14.7),
        _ => unreachable!("{opcode:?} has no approximate form"),
    }
}

/// The worst result that `opcode` may give for `operands`, of which the true one is `exact`.
pub(super) fn worst_result(opcode: Opcode, operands: &[f64], exact: f64) -> f32 {
    let nearest = exact as f32;
    let is_special = |x: f64| x == 0.0 || !x.is_finite();
    let is_power_of_two = |x: f64| x.to_bits() << 12 == 0;
    let is_exponent_only = match opcode {
        Opcode::Ex2 => operands[0].fract() == 0.0,
        Opcode::Lg2 => is_power_of_two(operands[0]),
        _ => operands.iter().chain([&exact]).all(|&x| is_power_of_two(x)),
    };
    if is_exponent_only || is_special(nearest.into()) || operands.iter().copied().any(is_special) {
        return nearest;
    }
    let mix = |hash: u32, &x: &f64| (hash ^ (x as f32).to_bits()).wrapping_mul(0x9e37_79b9);
    let direction: i32 = if operands.iter().fold(0, mix).count_ones() % 2 == 0 { 1 } else { -1 };

    match allowance(opcode, operands[0], exact) {
        Allowance::Ulps(count) => {
            let magnitude = nearest.abs().to_bits().saturating_add_signed(direction * count);
            f32::from_bits(magnitude).min(f32::MAX).copysign(nearest)
        }
        Allowance::Distance(distance) => {
            let is_allowed = |result: &f32| (f64::from(*result) - exact).abs() <= distance;
            let limit = (exact + f64::from(direction) * distance) as f32;
            // Rounding may have taken it past the limit.
            let within = if direction > 0 { limit.next_down() } else { limit.next_up() };
            [limit, within].into_iter().find(is_allowed).unwrap_or(nearest)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments() -> impl Iterator<Item = f64> {
        (1..200).map(|step| f64::from(2 * step + 1) / 128.0)
    }

    #[test]
    fn errors_reach_the_limit_on_both_sides() {
        let steps = arguments().map(|x| {
            let bits = worst_result(Opcode::Ex2, &[x], x.exp2()).to_bits();
            i64::from(bits) - i64::from((x.exp2() as f32).to_bits())
        });
        assert_eq!(std::collections::BTreeSet::from_iter(steps), [-2, 2].into());

        for x in arguments() {
            let error = f64::from(worst_result(Opcode::Tanh, &[x], x.tanh())) / x.tanh() - 1.0;
            assert!((0.999..=1.0).contains(&(error.abs() * 2048.0)), "{x}: {error}");
        }
    }

    #[test]
    fn tabulated_results_are_exact() {
        assert_eq!(worst_result(Opcode::Ex2, &[0.0], 1.0), 1.0);
        assert_eq!(worst_result(Opcode::Tanh, &[f64::INFINITY], 1.0), 1.0);
        assert_eq!(worst_result(Opcode::Rcp, &[-0.0], f64::NEG_INFINITY), f32::NEG_INFINITY);
    }
}
