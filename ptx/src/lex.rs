//! Cuts PTX text into tokens.

use crate::Operand;
use minxla_toolchain::{Code, Diagnostic, Result};

const MAX_EXPRESSION_DEPTH: usize = 100;

struct Operator {
    text: &'static str,
    /// A higher one binds more tightly.
    level: usize,
    /// It has no result where that would depend on whether the operands are signed.
    apply: fn(i64, i64) -> Option<i64>,
}

const OPERATORS: [Operator; 9] = [
    Operator { text: "|", level: 0, apply: |a, b| Some(a | b) },
    Operator { text: "^", level: 1, apply: |a, b| Some(a ^ b) },
    Operator { text: "&", level: 2, apply: |a, b| Some(a & b) },
    Operator { text: "<<", level: 3, apply: |a, b| a.checked_shl(b.try_into().ok()?) },
    Operator {
        text: ">>",
        level: 3,
        apply: |a, b| a.checked_shr(b.try_into().ok()?).filter(|_| a >= 0),
    },
    Operator { text: "+", level: 4, apply: |a, b| Some(a.wrapping_add(b)) },
    Operator { text: "-", level: 4, apply: |a, b| Some(a.wrapping_sub(b)) },
    Operator { text: "*", level: 5, apply: |a, b| Some(a.wrapping_mul(b)) },
    Operator { text: "/", level: 5, apply: |a, b| a.checked_div(b).filter(|_| a >= 0 && b >= 0) },
];

/// A cursor over the tokens of a text. A token is a directive, a word with its dots, or one other character.
/// At the end of the text the token is empty.
#[derive(Clone)]
pub(crate) struct Tokens<'a> {
    text: &'a str,
    rest: &'a str,
    /// The line of the next token.
    pub line: u32,
    /// The line of the token last taken.
    taken_line: u32,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        let mut tokens = Self { text, rest: text, line: 1, taken_line: 1 };
        tokens.skip_blanks();
        tokens
    }

    pub fn peek(&self) -> &'a str {
        let bytes = self.rest.as_bytes();
        let mut end = 0;
        loop {
            end += match &bytes[end..] {
                [b':', b':', ..] => 2,
                // Directives need no space between them, as in `.reg.u64`.
                [b'.', ..] if end > 0 && bytes[0] == b'.' => break,
                [c, ..] if c.is_ascii_alphanumeric() || b"_$%.".contains(c) => 1,
                // The sign of an exponent.
                [b'+' | b'-', ..] if is_mantissa(&self.rest[..end]) => 1,
                _ => break,
            };
        }
        let length = match self.rest.chars().next() {
            Some('"') => self.rest[1..].find('"').map_or(1, |close| close + 2),
            Some(other) if end == 0 => other.len_utf8(),
            _ => end,
        };
        &self.rest[..length]
    }

    /// How far it is from the end, which tells one place in the text from another.
    pub fn position(&self) -> usize {
        self.rest.len()
    }

    #[inline(never)]
    pub fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.taken_line = self.line;
        self.advance(token.len());
        self.skip_blanks();
        token
    }

    /// Takes the next token if it is `token`.
    pub fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.next() == token
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        self.parse(&format!("`{token}`"), |found| (found == token).then_some(()))
    }

    /// Takes a token that `read` makes sense of.
    pub fn parse<T>(&mut self, what: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let token = self.next();
        read(token).ok_or_else(|| match token {
            "" => self.invalid(format!("expected {what}, and the text ends")),
            // These begin forms that PTX has and minxla does not read, such as `array[1]` or `.b128`.
            _ if token.starts_with(['.', '[', '?', '(', '=', '<', '>']) => self.error(
                Code::PtxUnsupported,
                format!("`{token}` is not supported in place of {what}"),
            ),
            _ => self.invalid(format!("expected {what}, found `{token}`")),
        })
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let starts_well = |c: char| c.is_ascii_alphabetic() || "_$%".contains(c);
        self.parse("a name", |token| token.starts_with(starts_well).then_some(token))
    }

    pub fn count(&mut self) -> Result<u32> {
        self.parse("a count", |token| integer(token)?.try_into().ok())
    }

    pub fn sees_number(&self) -> bool {
        self.peek().starts_with(|c: char| c.is_ascii_digit() || "-+~(".contains(c))
            || self.peek() == "WARP_SZ"
    }

    /// A float, or an expression of integers.
    pub fn number(&mut self) -> Result<Operand> {
        self.expression(0, 0)
    }

    pub fn integer(&mut self) -> Result<i64> {
        self.integer_within(0, 0)
    }

    fn integer_within(&mut self, least: usize, depth: usize) -> Result<i64> {
        match self.expression(least, depth)? {
            Operand::Int(value) => Ok(value),
            _ => Err(self.unsupported("a float where an integer is usual")),
        }
    }

    /// Precedence climbing, over the [`OPERATORS`] from level `least` up.
    fn expression(&mut self, least: usize, depth: usize) -> Result<Operand> {
        if depth > MAX_EXPRESSION_DEPTH {
            return Err(self.unsupported("so deep an expression"));
        }
        let mut left = self.unary(depth + 1)?;
        loop {
            let mut operators = OPERATORS.iter().filter(|it| it.level >= least);
            let (&Operand::Int(value), Some(operator)) =
                (&left, operators.find(|it| self.rest.starts_with(it.text)))
            else {
                return Ok(left);
            };
            self.advance(operator.text.len());
            self.skip_blanks();
            let right = self.integer_within(operator.level + 1, depth + 1)?;
            let result = (operator.apply)(value, right);
            left = Operand::Int(result.ok_or_else(|| self.unsupported(operator.text))?);
        }
    }

    fn unary(&mut self, depth: usize) -> Result<Operand> {
        const TIGHTEST: usize = usize::MAX;
        self.eat("+");
        if self.eat("(") {
            let inner = self.expression(0, depth)?;
            return self.expect(")").map(|()| inner);
        }
        if self.eat("~") {
            return Ok(Operand::Int(!self.integer_within(TIGHTEST, depth)?));
        }
        if self.eat("-") {
            return Ok(match self.expression(TIGHTEST, depth)? {
                Operand::Int(value) => Operand::Int(value.wrapping_neg()),
                Operand::F32(bits) => Operand::F32(bits ^ 1 << 31),
                Operand::F64(bits) => Operand::F64(bits ^ 1 << 63),
                other => other,
            });
        }
        if self.eat("WARP_SZ") {
            return Ok(Operand::Int(32));
        }
        let hex = |token: &str, prefix: &str, digits| {
            let bits = token.strip_prefix(prefix).filter(|bits| bits.len() == digits)?;
            u64::from_str_radix(bits, 16).ok()
        };
        self.parse("a number", |token| {
            let token = token.to_ascii_lowercase();
            if let Some(bits) = hex(&token, "0f", 8) {
                return Some(Operand::F32(bits as u32));
            }
            if let Some(value) = integer(&token).map(u64::cast_signed) {
                return Some(Operand::Int(value));
            }
            let bits = hex(&token, "0d", 16).or_else(|| token.parse().map(f64::to_bits).ok())?;
            Some(Operand::F64(bits))
        })
    }

    /// Drops all up to the brace that closes the one just taken.
    pub fn skip_block(&mut self) -> Result<()> {
        let mut depth = 1usize;
        while depth > 0 {
            match self.next() {
                "" => return Err(self.invalid("a body does not end".into())),
                "{" => depth += 1,
                "}" => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }

    /// Drops what is left of the line of the token last taken.
    pub fn skip_line(&mut self) {
        while self.line == self.taken_line && !self.next().is_empty() {}
    }

    pub fn invalid(&self, message: String) -> Diagnostic {
        self.error(Code::PtxInvalid, message)
    }

    pub fn unsupported(&self, what: &str) -> Diagnostic {
        self.error(Code::PtxUnsupported, format!("`{what}` is not supported"))
    }

    fn error(&self, code: Code, message: String) -> Diagnostic {
        let line = self.taken_line;
        let source = self.text.lines().nth(line as usize - 1).unwrap_or_default().trim();
        let source: String =
            source.chars().filter(|c| !c.is_control() || *c == '\t').take(160).collect();
        Diagnostic::new(code, format!("PTX line {line}: {message}")).with_evidence(source)
    }

    #[inline(never)]
    fn advance(&mut self, bytes: usize) {
        let (passed, rest) = self.rest.split_at(bytes);
        self.line += passed.bytes().filter(|&byte| byte == b'\n').count() as u32;
        self.rest = rest;
    }

    fn skip_blanks(&mut self) {
        loop {
            self.advance(self.rest.len() - self.rest.trim_start().len());
            let end = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.find('\n'),
                [b'/', b'*', ..] => self.rest[2..].find("*/").map(|at| at + 4),
                _ => return,
            };
            self.advance(end.unwrap_or(self.rest.len()));
        }
    }
}

fn is_mantissa(word: &str) -> bool {
    let digits = word.strip_suffix(['e', 'E']).unwrap_or_default();
    !digits.is_empty() && digits.bytes().all(|c| c.is_ascii_digit() || c == b'.')
}

fn integer(token: &str) -> Option<u64> {
    let token = token.trim_end_matches(['u', 'U']);
    let (digits, radix) = match token.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&token[2..], 16),
        [b'0', b'b' | b'B', ..] => (&token[2..], 2),
        [b'0', ..] => (token, 8),
        _ => (token, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}
