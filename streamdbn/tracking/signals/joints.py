"""The joint posteriors that a slice's tape is asked for, and where it leaves each in the pool."""

from collections.abc import Callable, Sequence

from streamdbn.compiler import Template
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.config import Config
from streamdbn.model import Node
from streamdbn.tape.operations import ONE_CELL
from streamdbn.tape.pool_layout import Layout, result_addresses

Address = Callable[[int, Scope], int]  # of a joint in the pool, at an age


class Joints:
    """Those of the published variables come first. Each of `readers` lists the further ones that it needs at an age."""

    def __init__(self, config: Config, template: Template, readers: Sequence[Callable[[int], list[Scope]]]) -> None:
        self._sizes = template.sizes
        self.by_age: list[list[Scope]] = []
        for age in range(template.steady_age + 1):
            scopes: list[Scope] = [(Node(name),) for name in config.published]
            scopes += [scope for reader in readers for scope in reader(age) if scope]
            self.by_age.append(list(dict.fromkeys(scopes)))

    @property
    def widest(self) -> list[Scope]:
        """Those of the age that needs the most cells."""
        return max(self.by_age, key=lambda scopes: sum(cells(scope, self._sizes) for scope in scopes))

    def addresses(self, layout: Layout) -> Address:
        places: dict[tuple[int, Scope], int] = {}
        for age, scopes in enumerate(self.by_age):
            places[age, ()] = ONE_CELL
            for scope, address in zip(scopes, result_addresses(layout, scopes, self._sizes), strict=True):
                places[age, scope] = address
        return lambda age, scope: places[age, scope]
