"""Ways to make one line of valid PTX invalid or impossible to launch, whatever stands around it."""

import re
from dataclasses import dataclass
from functools import cache

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)')
_ONE_LINE_INSTRUCTION = re.compile(r"^[ \t]*(?:@[ !]*\S+[ \t]+)?([a-z][^;\n]*;)", re.M)
HUGE = ["9" * 23, "0x" + "f" * 40, "9" * 5000]


@cache
def code_of(ptx):
    """The text with blanks for its comments."""
    return _COMMENT.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), ptx)


def line_at(text, position):
    return text.count("\n", 0, position) + 1


@cache
def entry_braces(ptx):
    """The positions of each pair of braces that makes a scope in the entry. The body's own pair is last."""
    code, opened, pairs = code_of(ptx), [], []
    for brace in re.compile("[{}]").finditer(code, code.index(".entry")):
        if brace[0] == "{":
            opened.append(brace.start())
            continue
        start = opened.pop()
        if ";" in code[start : brace.start()]:
            pairs.append((start, brace.start()))
        if not opened:
            break
    return pairs


@dataclass(frozen=True)
class Damage:
    """Replaces the pattern's first group. In a replacement, `<>` stands for what was there."""

    pattern: str
    replacements: list[str]
    in_instructions: bool = False  # Those of the entry that take one line, from the opcode to the semicolon.

    def sites(self, ptx):
        return _sites(self.pattern, self.in_instructions, ptx)

    def apply(self, ptx, site, replacement):
        start, end = site
        return ptx[:start] + replacement.replace("<>", ptx[start:end]) + ptx[end:]


@cache
def _sites(pattern, in_instructions, ptx):
    code, search = code_of(ptx), re.compile(pattern, re.M).finditer
    if not in_instructions:
        return [match.span(1) for match in search(code)]
    spans = (line.span(1) for line in _ONE_LINE_INSTRUCTION.finditer(code, *entry_braces(ptx)[-1]))
    return [(a + match.start(1), a + match.end(1)) for a, b in spans for match in search(code[a:b])]


def _instruction(pattern, *replacements):
    return Damage(pattern, list(replacements), in_instructions=True)


def _anywhere(pattern, *replacements):
    return Damage(pattern, list(replacements))


_ARITHMETIC = r"^(?:add|sub|and|or|xor|selp|setp|fma)\.[\w.]+\s"
_ACCESS = r"^(?:ld|st)\.[^\[]*"
_DECLARATION = r"^[ \t]*(?:\.visible |\.extern )?\.(?:reg|param|shared|global|const|local)\b[^\n=]*?"
_ARRAY = r"^[ \t]*(?:\.visible )?\.(?:shared|global|const) [^\n\[]*\["

DAMAGES = {
    "opcode": _instruction(r"^(\w+)", "frob", "<>q", "X<>", "9", "", "<>" + ".x" * 300),
    "modifier": _instruction(r"^\w+[\w.:]*?()[.\s;]", ".frob", ".", ".u33", ".L2::"),
    "type": _instruction(r"^\S*(\.[bsuf](?:16|32|64))\s", "", ".b33", ".f128", "<>x"),
    "dropped operand": _instruction(_ARITHMETIC + r"[^;]*(,[^,;]+);", "", ","),
    "extra operand": _instruction(r"^(?!call).*()\s*;", ", %r1, %r1, %r1, %r1", ","),
    "lost comma": _instruction(r"\w(,)\s+[%\w]", "", ",,", ";"),
    "kind of operand": _instruction(
        _ARITHMETIC + r"[^;]*?, (%\w+)", "[<>]", "{<>, <>}", "(<>)", "%tid.x", "_", '"<>"', "<>|<>", "-<>", "<>.x"
    ),
    "kind of result": _instruction(_ARITHMETIC + r"\s*(%\w+),", "7", "[<>]", "%laneid", "!<>", "<>|", "{<>, <>}"),
    "undeclared register": _instruction(r"(%[a-z]+\d+)\b", "<>999999", "%nowhere", "<>" + "1" * 5000, "%"),
    "register's width": _instruction(r"^(?:add|sub|and|or|xor)\.[bsu]32\s[^;]*?(%[ru]\d+)", "%rd1", "%p1"),
    "narrow address": _instruction(r"^(?:ld|st)\.global[^\[]*\[\s*(%\w+)", "%p1", "%r1", "0"),
    "address": _instruction(_ACCESS + r"(\[[^\]]*\])", "[]", "[<>]", "{%rd1}", "[%rd1+]", "[%rd1+%rd1]", "[%rd1+1.5]"),
    "literal": _instruction(r", (\d+);", *HUGE, "09", "0x", "1u", "1e999", "<>/0", "(<>", "1.0+1", "(" * 5000 + "1"),
    "undefined label": _instruction(r"^bra\S*\s+(\S+);", "<>x", "1", "%r1", "[<>]"),
    "guard": _anywhere(r"^[ \t]*(@!?%p\d+)", "@", "@1", "@%rd1", "@%nowhere", "@<>", "<> <>"),
    "lost bracket": _instruction(r"([\[\]{}()])", "", "<><>"),
    "lost semicolon": _instruction(r"(;)", "", ",", ";;"),
    "lost semicolon of a declaration": _anywhere(_DECLARATION + r"(;)", "", ":", ";;"),
    "lost quote": _anywhere(r'(")', ""),
    "open comment": _anywhere(r"(;)", "; /*", "/* / *"),
    "stray text": _anywhere(r";()[ \t]*$", "*/", "#", "?", "`", "=", "1", '"', "'"),
    "foreign character": _anywhere(r"(\S)", "<>\0", "\x1b<>", "é", "<>\x7f", "\ufeff<>", "\u0663", "\udc80", "\xa0<>"),
    "label": _anywhere(r"^(\$\w+:)[ \t]*$(?!\s*\.b\d)", "<> <>", "1<>", "<>:", ":"),
    "version": _anywhere(r"^\.version( \S+)", "", " 8", " 8.", " x.y", "<>.1", " -8.7", " 8.7;"),
    "target": _anywhere(r"^\.target (\w+)", "", "sm_9", "sm_91", "sm90", "<>, frob", "<>,", "sm_" + "9" * 5000),
    "address size": _anywhere(r"^\.address_size (64)", "", "32", "640", "64;", *HUGE),
    "directive": _anywhere(r"^[ \t]*(\.[a-z]\w+)", ".frob", "<>x", ".<>"),
    "launch bound": _anywhere(
        r"^\.(?:maxntid|reqntid|minnctapersm|reqnctapercluster) (\w+)", "", "0", "1,1,1,1", *HUGE
    ),
    "loc": _anywhere(r"\.loc\s+\d+\s+(\d+)", "", "x", "-1", "1.5", "1 1", *HUGE),
    "file": _anywhere(r'\.file\s+(\d+\s+"[^\n]*)', "9", '"a"', "9 a", '9 "a",', '9 "a";', f'{HUGE[2]} "a"'),
    "declared type": _anywhere(_DECLARATION + r"(\.[bsuf](?:8|16|32|64))\s", "", ".b7", "<> <>", ".bf16", ".v3 <>"),
    "alignment": _anywhere(r"\.align (\d+)", "", "0", "3", "-4", *HUGE),
    "register count": _anywhere(r"\.reg[^;]*(<\d+>)", "< >", "<4", "4>", "<-1>", "<x>", *(f"<{n}>" for n in HUGE)),
    "array size": _anywhere(_ARRAY + r"(\d+)\]", "-1", "x", "1.5", "4294967295", "65536][65536", "<>]", *HUGE),
    "initial value": _anywhere(r"= \{+(\d+),", "nowhere", "1.5.", "", "{<>}", "<> <>", "1, " * 200 + "1", *HUGE),
    "parameter": _anywhere(r"^\s*\.param [^;\n]* (\w+),$", "", "<> <>", "<>;", "9<>", "<>[", "<> = 1", "<>[99999]"),
    "section": _anywhere(r"^\.b(?:8|32|64) ([^\s,]+)", "", "<> ?", "1 2", '"a"'),
}
