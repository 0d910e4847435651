//! Rebuilds the convolutions that a pasted message of XLA's names as cuDNN custom calls.
//!
//! Such text has been quoted, escaped and wrapped on its way, so white space, quotes and backslashes
//! are dropped before anything is read. The window and the labels of a backward call are those of the
//! forward convolution.
//!
//! A reversed window is left out. To cuDNN it is only a mode of the same engines, whereas a convolution with a
//! reversed filter would be tuned as a data gradient.

use minxla::{DType, Precision};
use minxla_compiler::composite::ConvEpilogue;
use minxla_compiler::ops::{Axes, Conv, Padding, Window};
use minxla_compiler::{Graph, Term, Trace, Type, autodiff};

type Outcome<T> = Result<T, String>;

/// The roles of a convolution's arrays.
const INPUT: usize = 0;
const FILTER: usize = 1;
const OUTPUT: usize = 2;

/// One custom call.
pub struct Call {
    pub graph: Graph,
    /// Whether the text lacks the shapes of its operands, so that some lengths are made up.
    pub is_guessed: bool,
}

/// Such as `f32[1,32,32,64]{2,1,3,0}`.
#[derive(Clone)]
struct Shape {
    ty: Type,
    /// Its axes as they lie in memory, outermost first.
    order: Vec<usize>,
}

fn numbers<T: std::str::FromStr>(text: &str, separator: char) -> Outcome<Vec<T>> {
    text.split_terminator(separator)
        .map(|it| it.parse().map_err(|_| format!("`{text}` is not a list of numbers")))
        .collect()
}

impl Shape {
    /// The one that `text` starts with, if it starts with one.
    fn parse(text: &str) -> Outcome<Option<Self>> {
        let Some((name, rest)) = text
            .split_once('[')
            .filter(|it| it.0.len() < 12 && it.0.chars().all(char::is_alphanumeric))
        else {
            return Ok(None);
        };
        let dtype = DType::ALL.iter().find(|it| it.is_float() && it.to_string() == name);
        let dtype = *dtype.ok_or(format!(
            "it is of {name}, and minxla gives cuDNN only f16, bf16, f32 and f64"
        ))?;
        let (sizes, rest) = rest.split_once(']').ok_or("a shape is cut short")?;
        let ty = Type::new(dtype, numbers::<usize>(sizes, ',')?);
        ty.check()?;
        let layout = rest.strip_prefix('{').and_then(|it| it.split(['}', ':']).next());
        let order = layout.map_or(Ok(ty.other_axes(&[])), |it| {
            numbers(it, ',').map(|it| it.into_iter().rev().collect())
        })?;
        match order.len() == ty.rank() && ty.other_axes(&order).is_empty() {
            true => Ok(Some(Self { ty, order })),
            false => Err(format!("the layout of {ty} does not name each axis")),
        }
    }

    fn stored(&self) -> Type {
        Type::new(self.ty.dtype, self.ty.sizes(&self.order))
    }

    /// Where in memory the axes with these `roles` are.
    fn axes(&self, roles: &Axes) -> Axes {
        let place = |axis: &usize| self.order.iter().position(|it| it == axis).unwrap_or(0);
        Axes {
            batch: place(&roles.batch),
            feature: place(&roles.feature),
            spatial: roles.spatial.iter().map(place).collect(),
        }
    }
}

/// What follows `key` in `text`, for as long as it `is_part`.
fn field<'a>(text: &'a str, key: &str, is_part: fn(char) -> bool) -> Option<&'a str> {
    text.split_once(key)?.1.split(|c| !is_part(c)).next()
}

/// The axes of the input, the filter and the output, from such as `b01f_01io->b01f`.
fn roles(text: &str) -> Option<[Axes; 3]> {
    let (operands, output) = field(text, "dim_labels=", |c| c != ',')?.split_once("->")?;
    let (input, filter) = operands.split_once('_')?;
    let axes = |labels: &str, batch, feature| {
        let spatial = ('0'..='9')
            .take(input.len().checked_sub(2)?)
            .map(|it| labels.find(it))
            .collect::<Option<_>>()?;
        let axes = Axes { batch: labels.find(batch)?, feature: labels.find(feature)?, spatial };
        (labels.len() == axes.order().len()).then_some(axes)
    };
    Some([axes(input, 'b', 'f')?, axes(filter, 'o', 'i')?, axes(output, 'b', 'f')?])
}

/// The taps and the motion along each of `rank` axes.
fn windows(text: &str, rank: usize) -> Outcome<(Vec<usize>, Vec<Window>)> {
    let text = field(text, "window={", |c| c != '}').unwrap_or_default();
    let list =
        |key, usual: &str| match field(text, key, |c| c.is_ascii_digit() || "x_-".contains(c)) {
            Some(text) if text.split('x').count() != rank => {
                Err(format!("`{key}{text}` is not for {rank} axes"))
            }
            text => Ok(text.map_or(vec![usual; rank].join("x"), String::from)),
        };
    let each = |key, usual| numbers::<usize>(&list(key, usual)?, 'x');
    let (sizes, strides, dilations, gaps) = (
        each("size=", "1")?,
        each("stride=", "1")?,
        each("rhs_dilate=", "1")?,
        each("lhs_dilate=", "1")?,
    );
    let edges = numbers::<i64>(&list("pad=", "0_0")?.replace('x', "_"), '_')?;
    if edges.len() != 2 * rank
        || [&sizes, &strides, &dilations, &gaps].iter().any(|it| it.len() != rank)
    {
        return Err("its window is incomplete".into());
    }
    let window = |axis: usize| {
        let padding = Padding {
            low: edges[2 * axis],
            high: edges[2 * axis + 1],
            interior: gaps[axis].saturating_sub(1),
        };
        Window { stride: strides[axis], dilation: dilations[axis], padding }
    };
    Ok((sizes, (0..rank).map(window).collect()))
}

/// Plausible shapes for all three arrays of `conv`, given the one in `role`.
fn guess(known: &Shape, role: usize, conv: &Conv, taps: &[usize]) -> [Shape; 3] {
    const BATCH: usize = 8;
    const RESULTS: usize = 16;
    let roles = [&conv.input, &conv.filter, &conv.output];
    let (own, groups) = (known.ty.sizes(&roles[role].order()), conv.feature_groups.max(1));
    let (first, last) = (own[0], own[own.len() - 1]);
    let (batch, inputs, outputs) = if role == FILTER {
        (BATCH, last.saturating_mul(groups), first)
    } else {
        (first, last, last)
    };
    let mut shapes = [[batch, inputs], [outputs, inputs / groups], [batch, outputs]].map(Vec::from);
    for (axis, window) in conv.windows.iter().enumerate() {
        let spare = (
            window.extent(taps[axis]) as i128
                - i128::from(window.padding.low)
                - i128::from(window.padding.high),
            window.stride.max(1) as i128,
        );
        let results = if role == OUTPUT { own[axis + 1] } else { RESULTS } as i128;
        let length = if role == INPUT {
            own[axis + 1] as i128
        } else {
            ((results - 1) * spare.1 + spare.0).max(1)
        };
        for (shape, size) in
            shapes.iter_mut().zip([length, taps[axis] as i128, (length - spare.0) / spare.1 + 1])
        {
            shape.insert(axis + 1, size.clamp(0, Type::MAX_LEN as i128) as usize);
        }
    }
    std::array::from_fn(|at| {
        let mut shape = vec![0; shapes[at].len()];
        roles[at].order().into_iter().zip(&shapes[at]).for_each(|(axis, &size)| shape[axis] = size);
        if at == role {
            known.clone()
        } else {
            Shape { order: (0..shape.len()).collect(), ty: Type::new(known.ty.dtype, shape) }
        }
    })
}

/// What follows the sums `y` of a fused call. The `rest` of its operands are a bias along `axis`, and any side input.
fn epilogue<'t>(text: &str, y: Term<'t>, rest: &[Term<'t>], axis: usize) -> Outcome<Term<'t>> {
    let number = |key, usual| {
        field(text, key, |c| c.is_ascii_digit() || ".e+-".contains(c))
            .and_then(|it| it.parse().ok())
            .unwrap_or(usual)
    };
    let epilogue = ConvEpilogue {
        scale: number("conv_result_scale:", 1.0),
        side_scale: number("side_input_scale:", 0.0),
        activation: field(text, "activation_mode:", char::is_alphanumeric).unwrap_or_default(),
        leak: number("leakyrelu_alpha:", 0.0),
        feature_axis: axis,
    };
    epilogue.apply(y, rest[0], rest.get(1).copied())
}

/// The call whose text stands `before` and `after` the words `custom-call(` in `whole`.
fn call(whole: &str, before: &str, after: &str, kind: &str, precision: Precision) -> Outcome<Call> {
    let (role, operand_roles, is_fused) = match kind {
        "convForward" => (OUTPUT, [INPUT, FILTER], false),
        "convBiasActivationForward" => (OUTPUT, [INPUT, FILTER], true),
        "convBackwardInput" => (INPUT, [OUTPUT, FILTER], false),
        "convBackwardFilter" => (FILTER, [INPUT, OUTPUT], false),
        _ => return Err("minxla rebuilds convForward, convBackwardInput, convBackwardFilter and convBiasActivationForward".into()),
    };
    let result = Shape::parse(before.rsplit('(').next().unwrap_or_default())?
        .ok_or("the shape of its result is missing")?;
    let [input, filter, output] = roles(after)
        .ok_or("its dim_labels are missing, or are not those of a plain convolution")?;
    let (taps, windows) = windows(after, input.spatial.len())?;
    let count =
        |key| field(after, key, |c| c.is_ascii_digit()).and_then(|it| it.parse().ok()).unwrap_or(1);
    let (feature_groups, batch_groups) =
        (count("feature_group_count="), count("batch_group_count="));
    let precision =
        if after.contains("operand_precision={highest") { Precision::Full } else { precision };
    let conv = Conv { input, filter, output, windows, feature_groups, batch_groups, precision };

    // An operand with no shape may be defined elsewhere in the text.
    let mut depth = 0;
    let operands = after.split(')').next().unwrap_or_default().split(|c| {
        depth += i32::from(matches!(c, '[' | '{')) - i32::from(matches!(c, ']' | '}'));
        c == ',' && depth == 0
    });
    let shape = |it: &str| {
        Shape::parse(
            whole
                .split_once(&format!("{it}="))
                .filter(|_| it.starts_with('%'))
                .map_or(it, |it| it.1),
        )
    };
    let operands = operands.map(shape).collect::<Outcome<Vec<_>>>()?;
    if operands.len() < 2 + usize::from(is_fused)
        || operands[..2].iter().flatten().chain([&result]).any(|it| it.ty.rank() != taps.len() + 2)
    {
        return Err("its operands do not suit it".into());
    }
    let mut shapes = guess(&result, role, &conv, &taps);
    if let [Some(a), Some(b)] = &operands[..2] {
        [shapes[operand_roles[0]], shapes[operand_roles[1]]] = [a.clone(), b.clone()];
    }
    let conv = Conv {
        input: shapes[INPUT].axes(&conv.input),
        filter: shapes[FILTER].axes(&conv.filter),
        output: shapes[OUTPUT].axes(&conv.output),
        ..conv
    };
    let [x, w, y] = shapes.each_ref().map(Shape::stored);
    let bias = Type::new(y.dtype, [y.shape[conv.output.feature]]);
    let extras = [&bias, &y].into_iter().take(if is_fused { operands.len() - 2 } else { 0 });
    let mut complaint = None;
    let forward = Trace::build([&x, &w].into_iter().chain(extras), |_, args| {
        let sums = args[0].with(conv.clone(), args[1]);
        let result = if is_fused {
            epilogue(after, sums, &args[2..], conv.output.feature)
        } else {
            Ok(sums)
        };
        vec![result.map_err(|why| complaint = Some(why)).unwrap_or(sums)]
    });
    let forward = forward
        .map_err(|error| error.message().to_owned())
        .and_then(|it| complaint.map_or(Ok(it), Err))?;
    if let Some(other) = forward.results().find(|&it| *it != y) {
        return Err(format!("its shapes do not agree: they give {other}, and not {y}"));
    }
    let graph = if role == OUTPUT {
        forward
    } else {
        let backward = Trace::try_build([if role == INPUT { &w } else { &x }, &y], |_, args| {
            Ok(vec![autodiff::transpose_bilinear(&forward, role, args[0], args[1])?])
        });
        backward.map_err(|error| error.message().to_owned())?
    };
    Ok(Call { graph, is_guessed: operands[..2].iter().any(Option::is_none) })
}

/// Each distinct call in `text`, or why it cannot be rebuilt.
pub fn calls(text: &str, precision: Precision) -> Vec<Outcome<Call>> {
    let text = text
        .replace("&gt;", ">")
        .replace("&quot;", "")
        .replace(|c: char| c.is_whitespace() || "\"'\\“”".contains(c), "");
    let (pieces, mut all) =
        (Vec::from_iter(text.split("custom-call(")), Vec::<Outcome<Call>>::new());
    for pair in pieces.windows(2) {
        let Some(kind) = field(pair[1], "custom_call_target=__cudnn$", |c| c.is_ascii_alphabetic())
        else {
            continue;
        };
        // With the white space gone, the next word of the message may have run into it.
        let known =
            ["convForward", "convBiasActivationForward", "convBackwardInput", "convBackwardFilter"];
        let kind = known
            .into_iter()
            .find(|it| kind.starts_with(it) && !kind.starts_with("convForwardGraph"))
            .unwrap_or(kind);
        let own =
            call(&text, pair[0], pair[1], kind, precision).map_err(|why| format!("{kind}: {why}"));
        if all.iter().all(|it| it.as_ref().map(|it| &it.graph) != own.as_ref().map(|it| &it.graph))
        {
            all.push(own);
        }
    }
    all
}
