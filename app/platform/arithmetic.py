"""SQL that SQLite and PostgreSQL spell differently."""

from typing import Any

from sqlalchemy import Float
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class Seconds(FunctionElement[float]):
    """From one moment to another."""

    type = Float()
    inherit_cache = True


@compiles(Seconds)
def _compile_seconds(element: Seconds, compiler: SQLCompiler, **options: Any) -> str:
    start, end = element.clauses
    later, earlier = compiler.process(end, **options), compiler.process(start, **options)
    if compiler.dialect.name == "sqlite":
        return f"round((julianday({later}) - julianday({earlier})) * 86400, 3)"
    return f"date_part('epoch', {later} - {earlier})"


class Least(FunctionElement[float]):
    type = Float()
    inherit_cache = True


@compiles(Least)
def _compile_least(element: Least, compiler: SQLCompiler, **options: Any) -> str:
    name = "min" if compiler.dialect.name == "sqlite" else "least"
    return f"{name}({compiler.process(element.clauses, **options)})"
