"""A YAML file with quantity definitions alone, for `--quantities`."""

from pathlib import Path

from pydantic import ValidationError

from gnocli.errors import InputError
from gnocli.recipe.load import MAX_BYTES, RecipeLoader, describe_validation_error, parse_yaml
from gnocli.recipe.quantities import Quantity
from gnocli.recipe.section import Section


class _QuantityFile(Section):
    quantities: dict[str, Quantity]


def load_quantity_file(path: Path) -> dict[str, Quantity]:
    """Read the definitions at the top level or, as in a recipe, below the key `quantities`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a YAML file of quantities") from None
    tree = parse_yaml(content, str(path)) if len(content) <= MAX_BYTES else None
    if not isinstance(tree, dict) or not tree:
        raise InputError(f"{path}: not a file of quantities; it needs lines such as `peak: {{max: p}}`")
    if "quantities" not in tree:  # the keys are the user's names, which keep their letter case
        loader = RecipeLoader(content)
        tree["quantities"] = loader.construct_mapping(loader.get_single_node(), deep=True, folds_case=False)
    try:
        return _QuantityFile.model_validate({"quantities": tree["quantities"]}).quantities
    except ValidationError as error:
        raise InputError(f"{path}: {describe_validation_error(error)}") from None
