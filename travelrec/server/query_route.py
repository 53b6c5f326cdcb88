"""A route class that validates the query string directly with its pydantic model."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, get_origin, get_type_hints

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError


class QueryModelRoute(APIRoute):
    """A route for an async endpoint that has the single parameter `query` and returns a `Response`.

    FastAPI's default handler inspects every field's annotation on each request, which takes as long as scoring a list.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        model = get_type_hints(self.endpoint)["query"]
        repeatable_names = {
            name for name, field in model.model_fields.items() if get_origin(field.annotation) is Sequence
        }

        async def handle_request(request: Request) -> Response:
            parameters = request.query_params
            values = {
                name: parameters.getlist(name) if name in repeatable_names else parameters[name] for name in parameters
            }
            try:
                query = model.model_validate(values)
            except ValidationError as error:
                errors = [{**details, "loc": ("query", *details["loc"])} for details in error.errors()]
                raise RequestValidationError(errors) from error
            return await self.endpoint(query)

        return handle_request
