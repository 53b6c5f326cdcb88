"""A mypy plugin that simplifies the signatures of `ndarray`'s indexing and binary operators.

NumPy 2.6 declares up to 60 overloads of each. mypy infers the operand again for every overload, so the time for
`a[b[c]]` grows exponentially with the depth. Here each accepts any operand. An operator returns an array, and
indexing returns `Any`. All other uses of NumPy are checked against its own stubs.
"""

from collections.abc import Callable

from mypy.plugin import MethodSigContext, Plugin
from mypy.types import AnyType, CallableType, Instance, TypeOfAny, get_proper_type
from mypy.typevars import fill_typevars_with_any

OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "lt", "le", "gt", "ge")
METHOD_NAMES = {
    "numpy.ndarray.__getitem__",
    *(f"numpy.ndarray.__{prefix}{name}__" for name in OPERATORS for prefix in ("", "r", "i")),
}


def simplify_signature(context: MethodSigContext) -> CallableType:
    signature, array_type, any_type = (
        context.default_signature,
        get_proper_type(context.type),
        AnyType(TypeOfAny.special_form),
    )
    returns_array = isinstance(array_type, Instance) and "__getitem__" not in (signature.name or "")
    return signature.copy_modified(
        arg_types=[any_type] * len(signature.arg_types),
        ret_type=fill_typevars_with_any(array_type.type) if returns_array else any_type,
        variables=[],
    )


class NumpyPlugin(Plugin):
    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], CallableType] | None:
        return simplify_signature if fullname in METHOD_NAMES else None


def plugin(version: str) -> type[Plugin]:
    """The entry point that mypy calls."""
    return NumpyPlugin
