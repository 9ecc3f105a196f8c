"""YAML as settings are written in it: of a bounded size, and with no key given twice."""

from typing import Any

import yaml

from distrec.errors import DistrecError

_MOST_VALUES = 100_000  # once aliases are expanded


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        if root := yaml.compose(text, yaml.SafeLoader):
            _check(root, where)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DistrecError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _check(root: yaml.Node, where: str) -> None:
    waiting, count = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        if isinstance(node, yaml.MappingNode):
            waiting += [each for pair in node.value for each in pair]
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise DistrecError(
                        f"{where} line {line}: {key.value} is given twice. Keep one."
                    )
                seen.add(key.value)
        if (count := count + 1) + len(waiting) > _MOST_VALUES:
            raise DistrecError(f"{where} has over {_MOST_VALUES:,} values, with its aliases.")
