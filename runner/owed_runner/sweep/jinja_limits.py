"""Holds a template to limits on its nesting, its steps, its time and the size of what it builds.

Jinja's sandbox limits only the length of one `range`. Here each pass of a loop, each call, filter and test is a step,
and each value that is built is measured. An operation whose result can be far larger than its arguments, such as `*`
or `center`, is estimated first, so that the memory is never asked for. One filter can take minutes over a large value,
so a template that has built much is also given an alarm. No template's result changes.
"""

import functools
import inspect
import json
import math
import re
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, NoReturn, TypeVar

from jinja2 import Template, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import MAX_RANGE, ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from owed_runner.sweep.limits import MAX_TEXT, LimitError

T = TypeVar("T")

MAX_BRACKETS = 50
MAX_TOKENS = 50_000
MAX_STEPS = 2_000_000
MAX_SECONDS = 5
MAX_BUILT = 1_000_000_000
"""The most characters in all the values that are built for one task, kept or not."""
MAX_DIGITS = 100_000

_ITEM = 16
"""An item of a list or a table counts as this many characters, besides its own."""
_TEXTS = (str, bytes)
_CONTAINERS: tuple[type[Collection[object]], ...] = (
    list,
    tuple,
    set,
    range,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_ESTIMATE_MARGIN = 4
_CLOCK_INTERVAL = 0.05
_BUILT_BEFORE_ALARM = 100_000
"""Setting an alarm takes longer than most renderings do."""
_STEP, _BUILT = "owed.step", "owed.built"
_FIELD = re.compile(r"%(?:\([^()]*\))?([-+ #\d.*]*)|\{[^{}:]*(:[^}]*)?")
"""A field of either kind of format string, with the part that holds its width and precision."""


class _Budget(threading.local):
    """What the template that this thread is running has used.

    Enter it for one rendering, or for the compilation of one template, which evaluates its constants.
    """

    steps = built = 0
    next_reading = 0.0
    cpu_at_start: float | None = None
    has_alarm = False

    def __enter__(self) -> None:
        self.__dict__.update(steps=0, built=0, next_reading=time.monotonic() + _CLOCK_INTERVAL, cpu_at_start=None)

    def __exit__(self, *_: object) -> None:
        if self.has_alarm:
            self.has_alarm = False
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, signal.SIG_DFL)

    def set_alarm(self) -> None:
        """Only the main thread receives signals, and a profiler may be using this one."""
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGPROF) == signal.SIG_DFL:
            signal.signal(signal.SIGPROF, _out_of_time)
            self.has_alarm = True
            signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)


budget = _Budget()


def _out_of_time(*_: object) -> NoReturn:
    raise LimitError(f"it is past the limit of {MAX_SECONDS} s of CPU time for one task. Make it do less.")


def _step() -> None:
    budget.steps = steps = budget.steps + 1
    if steps > MAX_STEPS:
        raise LimitError(f"it is past the limit of {MAX_STEPS:,} loop passes and calls for one task. Loop less.")
    if (now := time.monotonic()) > budget.next_reading:  # The CPU's clock is too slow to read at each step.
        cpu = time.thread_time()
        budget.cpu_at_start = budget.cpu_at_start or cpu
        if cpu - budget.cpu_at_start > MAX_SECONDS:
            _out_of_time()
        budget.next_reading = now + _CLOCK_INTERVAL


def _after_a_step(value: T) -> T:
    _step()
    return value


def built(value: T) -> T:
    """Count a value that the template has made, and give it back."""
    if (size := len(value) if isinstance(value, str) else _size(value)) > MAX_TEXT:
        raise _too_large()
    budget.built = total = budget.built + size
    if total > MAX_BUILT:
        raise LimitError(f"it is past the limit of {MAX_BUILT:,} characters built in all for one task. Build less.")
    if total - size <= _BUILT_BEFORE_ALARM < total:
        budget.set_alarm()
    return value


def _too_large() -> LimitError:
    return LimitError(f"it builds a value past the limit of {MAX_TEXT:,} characters. Build a smaller one.")


def _size(value: object) -> int:
    """About the length of a value's text. An item that a list holds twice counts twice. It stops past the limit."""
    size, waiting = 0, [value]
    while waiting and size <= MAX_TEXT:
        if isinstance(item := waiting.pop(), _TEXTS):
            size += len(item)
        elif isinstance(item, int):
            size += _digits(item)
        elif isinstance(item, dict):
            size += _ITEM * len(item)
            waiting += (*item, *item.values())
        elif isinstance(item, Namespace):
            waiting.append(item._Namespace__attrs)  # Jinja gives no other way to list them.
        elif isinstance(item, _CONTAINERS) and (size := size + _ITEM * len(item)) <= MAX_TEXT:
            waiting += () if isinstance(item, range) else item
    return size


def _digits(number: int) -> int:
    return number.bit_length() * 3 // 10


def _check_digits(digits: float) -> None:
    if digits > MAX_DIGITS:
        raise LimitError(f"it builds a number past the limit of {MAX_DIGITS:,} digits. Build a smaller one.")


def _check_estimate(size: int) -> None:
    """An estimate may be too high, so a result that is near the limit is built and then measured."""
    if size > _ESTIMATE_MARGIN * MAX_TEXT:
        raise _too_large()


def _widest(arguments: Iterable[object]) -> int:
    """The most that any argument can stand for: a number is a width or a count, and anything else is its own size."""
    return max((abs(each) if isinstance(each, int) else _size(each) for each in arguments), default=0)


def _formatted(text: object, arguments: list[Any]) -> int:
    """An estimate for a format string, with either kind of field."""
    fields = ["".join(groups) for groups in _FIELD.findall(str(text))]
    widths = sum(int(digits[:18]) for field in fields for digits in re.findall(r"[1-9]\d*", field))
    values = [item for each in arguments for item in _values(each)]
    given_widths = sum("*" in field or "{" in field for field in fields)
    return widths + given_widths * _widest(values) + len(fields) * max(map(_size, values), default=0)


def _replaced(text: Any, arguments: list[Any]) -> int:
    old, new, *_ = *arguments, "", ""
    return (str(text).count(old) if isinstance(old, str) else _size(text)) * _size(new)


def _count(items: object) -> int:
    return len(items) if isinstance(items, Sized) else 0


def _lines(text: object) -> int:
    return len(str(text).splitlines()) + 1


def _wrapped(text: str, arguments: list[Any]) -> int:
    width = next((each for each in arguments if type(each) is int and each > 0), 79)
    return (len(text) // width + _lines(text)) * max(map(_size, arguments))


_Estimate = Callable[[Any, list[Any]], int]
"""The most that an operation can add, from the value that it works on and its other arguments."""

_FILTERS: Mapping[str, _Estimate] = {
    "batch": lambda _, given: _widest(given) * _ITEM if len(given) > 1 else 0,
    "center": lambda _, given: _widest(given),
    "format": _formatted,
    "indent": lambda text, given: _lines(text) * _widest(given),
    "join": lambda items, given: _count(items) * _size(given[0]),
    "replace": _replaced,
    "round": lambda _, given: _widest(given) * _ESTIMATE_MARGIN * MAX_TEXT // MAX_DIGITS,  # It computes 10 ** digits.
    "slice": lambda _, given: _widest(given) * _ITEM,
    "tojson": lambda value, given: _lines(json.dumps(value, indent=0, default=bool)) * _widest(given),
    "urlize": lambda text, given: str(text).count(".") * max(map(_size, given)),
    "wordwrap": lambda text, given: _wrapped(str(text), given),
}
_METHODS: Mapping[str, _Estimate] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "to_bytes"), _FILTERS["center"]),
    **dict.fromkeys(("format", "format_map"), _formatted),
    "expandtabs": lambda text, given: repr(text).count("\\t") * _widest(given),
    "join": lambda separator, given: _size(separator) * _count(given[0]),
    "replace": _replaced,
    "translate": lambda text, given: len(text) * max(map(_size, _values(given[0])), default=0),
}


def _values(argument: object) -> Iterable[object]:
    return argument.values() if isinstance(argument, dict) else [argument]


def _listed(arguments: Iterable[object]) -> list[object]:
    """The arguments with each generator made a list, so that it can be counted."""
    return [list(each) if isinstance(each, Iterator) else each for each in arguments]


def _limited_filter(function: Callable[..., object], estimate: _Estimate | None) -> Callable[..., object]:
    subject = int(hasattr(function, "jinja_pass_arg"))  # Jinja passes some filters its context first.
    is_join = estimate is _FILTERS["join"]

    @functools.wraps(function)
    def limited(*arguments: object, **keywords: object) -> object:
        _step()
        if estimate and (given := [*arguments[subject + 1 :], *keywords.values()]):
            arguments = tuple(_listed(arguments)) if is_join else arguments
            _check_estimate(estimate(arguments[subject], given))
        return built(function(*arguments, **keywords))

    return limited


def _limited_test(function: Any) -> Callable[..., object]:
    @functools.wraps(function)
    def limited(*arguments: object, **keywords: object) -> object:
        return _after_a_step(function(*arguments, **keywords))

    return limited


def _stepwise_sum(function: Callable[..., object]) -> Callable[..., object]:
    """Adding up lists takes the square of their length, and no alarm interrupts it. So each item is a step."""

    @functools.wraps(function)
    def stepwise(context: object, items: Iterable[object], *arguments: object, **keywords: object) -> object:
        return function(context, map(_after_a_step, items), *arguments, **keywords)

    return stepwise


def _range(*arguments: int) -> range:
    if (numbers := range(*arguments))[MAX_RANGE:]:
        raise LimitError(f"it has a range past the limit of {MAX_RANGE:,} items. Loop less.")
    return numbers


class LimitedEnvironment(ImmutableSandboxedEnvironment):
    """Jinja's sandbox with these limits. Call `limit_filters` once its filters are set, and use it within `budget`."""

    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def limit_filters(self) -> None:
        self.globals["range"] = _range
        self.tests = {name: _limited_test(each) for name, each in self.tests.items()}
        self.filters["sum"] = _stepwise_sum(self.filters["sum"])
        self.filters = {name: _limited_filter(each, _FILTERS.get(name)) for name, each in self.filters.items()}
        self.filters |= {_STEP: pass_context(lambda _context, value: _after_a_step(value)), _BUILT: built}

    def check_source(self, text: str) -> None:
        """Refuse a template that Jinja's parser, which is recursive and slow, should not be given."""
        depth = 0
        for number, (line, kind, token) in enumerate(self.lex(text)):
            if kind == "operator":
                depth += (token in "([{") - (token in ")]}")
            if depth > MAX_BRACKETS:
                raise LimitError(f"its line {line} is past the limit of {MAX_BRACKETS} nested brackets. Remove some.")
            if number == MAX_TOKENS:
                raise LimitError(f"it is past the limit of {MAX_TOKENS:,} words and signs of Jinja. Shorten it.")

    def limited(self, tree: nodes.Template) -> Template:
        """Compile a tree, which is changed to count its loops and the values that no hook of the sandbox sees."""
        with budget:
            return self.from_string(_Counted().visit(tree).set_environment(self))

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Jinja joins the output of a template, a macro or a block with this."""
        listed = list(pieces)
        if sum(map(len, listed)) > MAX_TEXT:
            raise _too_large()
        return "".join(listed)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        _step()
        method = inspect.unwrap(function) if type(function) is FunctionType else function  # The sandbox wraps `format`.
        if type(method) in (BuiltinMethodType, MethodType) and (estimate := _METHODS.get(method.__name__)):
            arguments = tuple(_listed(arguments)) if method.__name__ == "join" else arguments
            own = (value for name, value in keywords.items() if name not in ("_loop_vars", "_block_vars"))
            if given := [*arguments, *own]:
                _check_estimate(estimate(method.__self__, given))
        return built(super().call(context, function, *arguments, **keywords))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            if operator == "**" and abs(left) > 1:
                _check_digits(min(right, 10 * MAX_DIGITS) * math.log10(abs(left)))
            elif operator == "*":
                _check_digits(_digits(left) + _digits(right))
        elif operator == "*":
            times, repeated = (left, right) if isinstance(left, int) else (right, left)
            is_number = hasattr(type(repeated), "__sub__")  # As a row's text is in `where`.
            if isinstance(times, int) and not is_number and times * _size(repeated) > MAX_TEXT:
                raise _too_large()
        elif operator == "%" and isinstance(left, _TEXTS):
            _check_estimate(_formatted(left, list(right) if isinstance(right, tuple) else [right]))
        return built(super().call_binop(context, operator, left, right))


class _Counted(NodeTransformer):
    """Adds a step to each pass of a loop, and measures each collection of variables and each operand of `~`."""

    def generic_visit(self, node: nodes.Node, *_: object, **__: object) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For) and isinstance(node.test, nodes.Expr):  # Its `if` may skip every body.
            node.test = _filtered(node.test, _STEP)
        elif isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(_filtered(nodes.Const(None), _STEP), lineno=node.lineno))
        elif isinstance(node, nodes.Concat):
            node.nodes = [each if isinstance(each, nodes.Const) else _filtered(each, _BUILT) for each in node.nodes]
        elif isinstance(node, nodes.List | nodes.Dict) or (isinstance(node, nodes.Tuple) and node.ctx == "load"):
            return node if next(node.find_all(nodes.Name), None) is None else _filtered(node, _BUILT)
        return node


def _filtered(node: nodes.Expr, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
