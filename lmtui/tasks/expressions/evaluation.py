"""Parsing an expression, and evaluating it on a row."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.parser import Parser

from lmtui.tasks.expressions.budget import Budget, ExpressionError
from lmtui.tasks.expressions.functions import FILTERS, GLOBALS, METHODS, TESTS, Function, named
from lmtui.tasks.expressions.values import (
    MissingValueError,
    as_number,
    as_string,
    calculate,
    compare,
    item_of,
)
from lmtui.util.errors import LmtuiError
from lmtui.util.files import plain_key

MAX_CHARACTERS = 5_000
_GUARDS = ("default", "d", "defined", "undefined")
"""The filters and tests that take a value which may be missing."""
_ENVIRONMENT = jinja2.Environment(keep_trailing_newline=True)
_FAILURES = (LmtuiError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Expression:
    """A parsed expression. It may also be written as lm-eval's are, in {{ }} and among text."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_CHARACTERS:
            raise ExpressionError(f"it is longer than {MAX_CHARACTERS:,} characters")
        try:
            self._tree = _parse(source)
            parts = list(_walk(self._tree))
        except jinja2.TemplateSyntaxError as error:
            raise ExpressionError(f"it is not a Jinja expression: {error.message}") from None
        except (RecursionError, ValueError):
            raise ExpressionError("it is nested too deeply, or has too long a number") from None
        for part in parts:
            _function_of(part)
        called = {id(part.node) for part in parts if isinstance(part, nodes.Call)}
        names = (part for part in parts if isinstance(part, nodes.Name) and id(part) not in called)
        self.names = list(dict.fromkeys(plain_key(part.name) for part in names))
        """The columns that it reads."""
        self.is_guarded = any(map(_is_guard, parts))
        """Whether it provides for a column that is missing."""

    def value(self, column: Callable[[str], Any], budget: Budget) -> Any:
        """Evaluates it. `column` gives the row's value for a name."""
        try:
            return _Evaluator(column, budget).value(self._tree)
        except RecursionError:
            raise ExpressionError("it is nested too deeply") from None
        except _FAILURES as error:
            raise ExpressionError(str(error)[:300]) from None


parse_expression = lru_cache(maxsize=256)(Expression)


def _parse(source: str) -> nodes.Node:
    try:
        parser = Parser(_ENVIRONMENT, source, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail(f"unexpected '{parser.stream.current.value}'")
    except jinja2.TemplateSyntaxError:
        if "{{" not in source and "{%" not in source:
            raise
    else:
        return tree
    body = _ENVIRONMENT.parse(source).body
    if len(body) != 1 or not isinstance(body[0], nodes.Output):
        raise ExpressionError("it has a {% statement %}. Write `a if test else b`, or use map")
    return body[0].nodes[0] if len(body[0].nodes) == 1 else nodes.Concat(body[0].nodes)


def _walk(node: nodes.Node) -> Iterator[nodes.Node]:
    yield node
    yield from node.find_all(nodes.Node)


def _is_guard(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Filter | nodes.Test) and node.name in _GUARDS


def _function_of(node: nodes.Node) -> Function | None:
    """Returns what a node calls, and refuses anything that is not listed."""
    if isinstance(node, nodes.Call | nodes.Filter | nodes.Test) and (
        node.dyn_args or node.dyn_kwargs
    ):
        raise ExpressionError("it unpacks arguments with *. Write them out")
    match node:
        case nodes.Filter(name=name) if name not in _GUARDS:
            return named(FILTERS, "filter", name)
        case nodes.Test(name=name) if name not in _GUARDS:
            return named(TESTS, "test", name)
        case nodes.Call(node=nodes.Getattr(attr=name)):
            return named(METHODS, "method", name)
        case nodes.Call(node=nodes.Name(name=name)):
            return named(GLOBALS, "function", name)
        case nodes.Call():
            raise ExpressionError("it calls something that is not a method")
    return None


class _Evaluator:
    def __init__(self, column: Callable[[str], Any], budget: Budget) -> None:
        self._column, self._budget = column, budget

    def value(self, node: nodes.Node | None) -> Any:
        return None if node is None else self._budget.paid(self._compute(node))

    def _compute(self, node: nodes.Node) -> Any:
        value = self.value
        match node:
            case nodes.Name():
                return self._column(plain_key(node.name))
            case nodes.Const():
                return node.value
            case nodes.TemplateData():
                return node.data
            case nodes.Filter() | nodes.Test() if node.name in _GUARDS:
                return self._guarded(node)
            case nodes.Filter() | nodes.Test() | nodes.Call():
                return self._call(node)
            case nodes.Getattr():
                return item_of(value(node.node), node.attr)
            case nodes.Getitem(arg=nodes.Slice() as span):
                whole = value(node.node)
                ends = (as_number(value(end)) for end in (span.start, span.stop, span.step))
                return (whole if isinstance(whole, list) else as_string(whole))[slice(*ends)]
            case nodes.Getitem():
                return item_of(value(node.node), value(node.arg))
            case nodes.List() | nodes.Tuple():
                return list(map(value, node.items))
            case nodes.Dict():
                return {value(pair.key): value(pair.value) for pair in node.items}
            case nodes.Concat():
                return "".join(as_string(value(each)) for each in node.nodes)
            case nodes.CondExpr():
                return value(node.expr1 if value(node.test) else node.expr2)
            case nodes.And():
                return value(node.left) and value(node.right)
            case nodes.Or():
                return value(node.left) or value(node.right)
            case nodes.Not():
                return not value(node.node)
            case nodes.UnaryExpr():
                return calculate(self._budget, node.operator, 0, value(node.node))
            case nodes.BinExpr():
                return calculate(self._budget, node.operator, value(node.left), value(node.right))
            case nodes.Compare():
                sides = [value(node.expr), *(value(each.expr) for each in node.ops)]
                return all(map(compare, (each.op for each in node.ops), sides, sides[1:]))
        raise ExpressionError(f"it uses Jinja's {type(node).__name__}, which a field cannot")

    def _call(self, node: nodes.Filter | nodes.Test | nodes.Call) -> Any:
        function, subject = _function_of(node), node.node
        assert function is not None
        first: list[Any] = [] if isinstance(node, nodes.Test) else [self._budget]
        if not isinstance(node, nodes.Call):
            first.append(self.value(subject))
        elif isinstance(subject, nodes.Getattr):
            first.append(self.value(subject.node))
        options = {str(each.key): self.value(each.value) for each in node.kwargs}
        return function(*first, *map(self.value, node.args), **options)

    def _guarded(self, node: nodes.Filter | nodes.Test) -> Any:
        """Applies `default` or `is defined`. A default is evaluated only if it is needed."""
        try:
            found, is_there = self.value(node.node), True
        except MissingValueError:
            found, is_there = None, False
        if isinstance(node, nodes.Test):
            return is_there == (node.name == "defined")
        given: dict[Any, nodes.Node] = dict(
            zip(("default_value", "boolean"), node.args, strict=False)
        )
        given |= {each.key: each.value for each in node.kwargs}
        if is_there and (found or not self.value(given.get("boolean"))):
            return found
        return self.value(given.get("default_value"))
