//! MLIR's locations, which say what line of the user's code an operation comes from.
//!
//! A location is a tree. Its leaves are the *frames* of a traceback, innermost first:
//!
//! ```text
//! loc("jit(f)/dot_general"(callsite("linear.py":276:0 at callsite("train.py":12:8 at …))))
//! ```

use super::scanner::Parser;
use super::tree::{Location, Operation};
use crate::Source;
use foldhash::HashMap;
use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

/// Locations may share their parts, so a small file could stand for a huge tree.
const MAX_PARTS: usize = 512;

/// What a location is, one level down.
pub(super) enum Part {
    Frame { file: String, line: u32, column: u32 },
    Name(String),
    Location(Location),
}

/// A file that has locations.
pub(super) trait Locations {
    /// The parts of `location`, in order. One that cannot be read has none.
    fn parts(&self, location: Location) -> Vec<Part>;

    /// The line of the file itself that `operation` is on.
    fn own_line(&self, operation: &Operation) -> Source;
}

/// The frames of one location that are worth showing.
#[derive(Clone, Default)]
struct Traceback {
    innermost: Source,
    /// The innermost that is not in an installed package, such as Flax.
    users: Source,
}

/// Finds the source of each operation of a file.
pub(super) struct Sources<'a> {
    file: &'a dyn Locations,
    known: RefCell<HashMap<Location, Traceback>>,
}

impl<'a> Sources<'a> {
    pub fn new(file: &'a dyn Locations) -> Self {
        Self { file, known: RefCell::default() }
    }

    /// It is not known if the call that `operation` is within says more.
    pub fn of(&self, operation: &Operation) -> Source {
        let Some(location) = operation.location else { return self.file.own_line(operation) };
        let mut known = self.known.borrow_mut();
        let traceback = known.entry(location).or_insert_with(|| self.traceback(location));
        if traceback.users.is_known() || Source::current().is_known() {
            traceback.users.clone()
        } else if traceback.innermost.is_known() {
            traceback.innermost.clone()
        } else {
            self.file.own_line(operation)
        }
    }

    /// The name that `location` gives an argument.
    pub fn name(&self, location: Location) -> Option<String> {
        self.leaves(location).find_map(|part| match part {
            Part::Name(name) => Some(name),
            Part::Frame { .. } | Part::Location(_) => None,
        })
    }

    fn traceback(&self, location: Location) -> Traceback {
        let mut traceback = Traceback::default();
        for part in self.leaves(location) {
            let Part::Frame { file, line, .. } = part else { continue };
            let is_installed =
                ["/site-packages/", "/dist-packages/"].iter().any(|it| file.contains(it));
            let source = Source::new(file.into(), line);
            if !traceback.innermost.is_known() {
                traceback.innermost = source.clone();
            }
            if !is_installed {
                traceback.users = source;
                break;
            }
        }
        traceback
    }

    /// The parts of `location` at every depth, in preorder.
    fn leaves(&self, location: Location) -> impl Iterator<Item = Part> {
        let mut stack = vec![Part::Location(location)];
        let preorder = std::iter::from_fn(move || {
            let part = stack.pop()?;
            if let Part::Location(inner) = part {
                stack.extend(self.file.parts(inner).into_iter().rev());
            }
            Some(part)
        });
        preorder.take(MAX_PARTS)
    }
}

/// The locations of a text. Each is the offset of the bracket after its `loc`.
pub(super) struct TextLocations<'a> {
    name: Arc<str>,
    text: &'a str,
    /// What each `#name` stands for.
    aliases: HashMap<&'a str, Location>,
    line_starts: OnceCell<Vec<usize>>,
}

impl<'a> TextLocations<'a> {
    pub fn new(name: &str, text: &'a str, aliases: HashMap<&'a str, Location>) -> Self {
        Self { name: name.into(), text, aliases, line_starts: OnceCell::new() }
    }

    /// The next part, or `None` at the end of the location.
    fn next_part(&self, parser: &mut Parser) -> Option<Part> {
        loop {
            if parser.sees("\"") {
                let word = unescape(parser.word().ok()?);
                if !parser.takes(":") {
                    return Some(Part::Name(word));
                }
                let line = parser.word().ok()?.parse().ok()?;
                let column = if parser.takes(":") { parser.word().ok()?.parse().ok()? } else { 0 };
                return Some(Part::Frame { file: word, line, column });
            }
            if parser.sees("#") {
                return self.aliases.get(parser.word().ok()?).copied().map(Part::Location);
            }
            parser.at += parser.rest().chars().next()?.len_utf8();
        }
    }
}

/// What is between the quotes of a string. MLIR writes each byte beyond ASCII as `\` and two hex digits.
fn unescape(literal: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = literal.as_bytes();
    let digit = |it: &u8| char::from(*it).to_digit(16);
    loop {
        let (byte, length) = match rest {
            [] => return String::from_utf8_lossy(&bytes).into(),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', next, after @ ..] => match digit(next).zip(after.first().and_then(digit)) {
                Some((high, low)) => ((16 * high + low) as u8, 3),
                None => (*next, 2),
            },
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

impl Locations for TextLocations<'_> {
    fn parts(&self, location: Location) -> Vec<Part> {
        let inside = Parser::new(&self.text[location.0..]).bracketed().unwrap_or_default();
        let mut parser = Parser::new(inside);
        std::iter::from_fn(|| self.next_part(&mut parser)).take(MAX_PARTS).collect()
    }

    fn own_line(&self, operation: &Operation) -> Source {
        let find_starts = || self.text.match_indices('\n').map(|(at, _)| at + 1).collect();
        let earlier_lines =
            self.line_starts.get_or_init(find_starts).partition_point(|&it| it <= operation.at);
        Source::new(self.name.clone(), earlier_lines.saturating_add(1) as u32)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::Precision;
    use crate::stablehlo::read_main;

    #[test]
    fn an_operation_gets_the_users_innermost_line_or_else_its_own() {
        let text = r#"#name = loc("params['\C3\A9']")
            func.func @main(%x: tensor<f32> loc(#name), %y: tensor<f32>) -> tensor<f32> {
              %0 = stablehlo.add %x, %y : tensor<f32> loc(#traced)
              %1 = stablehlo.negate %0 : tensor<f32>
              %2 = stablehlo.abs %1 : tensor<f32> loc(#flax)
              %3 = stablehlo.sine %2 : tensor<f32> loc(#cycle)
              %4 = call @inner(%3) : (tensor<f32>) -> tensor<f32> loc("train.py":30:2)
              return %4 : tensor<f32>
            }
            func.func private @inner(%x: tensor<f32>) -> tensor<f32> {
              %0 = stablehlo.cosine %x : tensor<f32> loc(#flax)
              return %0 : tensor<f32>
            }
            #flax = loc("/py/site-packages/linear.py":276:8 to :20)
            #traced = loc("jit(f)/add"(callsite(#flax at callsite("train.py":12:4 at "a.py":1:0))))
            #cycle = loc(fused[#cycle, #cycle])"#;
        let main = read_main("p.mlir", text, Precision::Full).unwrap();
        let sources =
            Vec::from_iter(main.graph.nodes().skip(2).map(|(_, it)| it.source.to_string()));
        let flax = "/py/site-packages/linear.py:276";
        assert_eq!(sources, ["train.py:12", "p.mlir:4", flax, "p.mlir:6", "train.py:30"]);
        assert_eq!(main.argument_names, [Some("params['é']".into()), None]);
    }
}
