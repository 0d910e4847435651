//! The tokens and brackets of MLIR's text, and of HLO's.

use super::tree::{Flaw, MAX_NESTING, Parsed};
use foldhash::HashMap;
use std::rc::Rc;

pub(super) struct Parser<'a> {
    pub text: &'a str,
    pub at: usize,
    depth: usize,
    /// The blobs at the end of the file, by name.
    pub resources: HashMap<&'a str, Rc<[u8]>>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0, resources: HashMap::default() }
    }

    /// The bytes of a string in hex.
    pub fn bytes(&mut self) -> Parsed<Vec<u8>> {
        let (start, digits) = (self.at, self.word()?.trim_start_matches("0x").as_bytes());
        let digit = |it: &u8| char::from(*it).to_digit(16);
        let bytes =
            digits.chunks(2).map(|pair| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8));
        bytes.collect::<Option<_>>().map_or_else(
            || {
                Err(Flaw {
                    at: start,
                    why: "these bytes are not in hex".into(),
                    is_unsupported: false,
                })
            },
            Ok,
        )
    }

    /// What is left, from the next token on.
    pub fn rest(&mut self) -> &'a str {
        loop {
            let rest = self.text[self.at..].trim_start();
            let comment = if rest.starts_with("//") {
                rest.split(['\n', '\r']).next().unwrap_or(rest)
            } else if rest.starts_with("/*") {
                rest.split_inclusive("*/").next().unwrap_or(rest)
            } else {
                ""
            };
            self.at = self.text.len() - rest.len() + comment.len();
            if comment.is_empty() {
                return rest;
            }
        }
    }

    pub fn fail<T>(&mut self, expected: &str) -> Parsed<T> {
        let found =
            self.rest().chars().next().map_or("the end of the file".into(), |c| format!("{c:?}"));
        Err(Flaw {
            at: self.at,
            why: format!("expected {expected}, and found {found}"),
            is_unsupported: false,
        })
    }

    pub fn sees(&mut self, token: &str) -> bool {
        self.rest().starts_with(token)
    }

    pub fn takes(&mut self, token: &str) -> bool {
        let is_there = self.sees(token);
        self.at += if is_there { token.len() } else { 0 };
        is_there
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.takes(token) { Ok(()) } else { self.fail(&format!("`{token}`")) }
    }

    /// A name with any sigil, a number, or a string without its quotes.
    pub fn word(&mut self) -> Parsed<&'a str> {
        if self.sees("@\"") {
            self.at += 1;
        }
        let rest = self.rest();
        if let Some(string) = rest.strip_prefix('"') {
            let mut is_escaped = false;
            let end = string.find(|c| {
                let was_escaped = is_escaped;
                is_escaped = !was_escaped && c == '\\';
                !was_escaped && c == '"'
            });
            let Some(end) = end else { return self.fail("a string that ends") };
            self.at += end + 2;
            return Ok(&string[..end]);
        }
        let belongs = |(i, c): &(usize, char)| {
            c.is_ascii_alphanumeric()
                || "_.$".contains(*c)
                || *i == 0 && "%@#^!".contains(*c)
                || "+-".contains(*c) && rest[i + 1..].starts_with(|c: char| c.is_ascii_digit())
        };
        match rest.char_indices().take_while(belongs).count() {
            0 => self.fail("a name or a number"),
            length => {
                self.at += length;
                Ok(&rest[..length])
            }
        }
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_NESTING {
            return self.fail(&format!("at most {MAX_NESTING} levels of nesting"));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Items with commas between them, and then `end`. The last may have a comma too.
    pub fn until<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.takes(end) {
            items.push(self.nested(&mut item)?);
            if !self.takes(",") && !self.sees(end) {
                return self.fail(&format!("`,` or `{end}`"));
            }
        }
        Ok(items)
    }

    /// The text within the brackets that come next, unread.
    pub fn bracketed(&mut self) -> Parsed<&'a str> {
        let (start, mut depth) = (self.at + 1, 0usize);
        loop {
            match self.rest().chars().next() {
                None => return self.fail("a closing bracket"),
                Some('"') => drop(self.word()?),
                Some('-') if self.takes("->") => {}
                Some(c) => {
                    self.at += c.len_utf8();
                    depth =
                        depth + usize::from("([{<".contains(c)) - usize::from(")]}>".contains(c));
                    if depth == 0 {
                        return Ok(&self.text[start..self.at - 1]);
                    }
                }
            }
        }
    }
}
