"""Reads class hierarchies from darknet's files, nested YAML, or a graph of hypernyms."""

import dataclasses
import functools
import graphlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from detect.data.parsing import read_lines, read_yaml
from detect.data.samples import Samples
from detect.errors import UserError, suggest


class Taxonomy(NamedTuple):
    """Named nodes, each with at most one parent.

    Attributes:
        names: Unique names, which are the model's classes.
        parents: Each node's parent's index, or -1 for a root.
        aliases: (another name, node) pairs, such as WordNet ids or a data set's own class names.
    """

    names: list[str]
    parents: list[int]
    aliases: list[tuple[str, int]]

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "Taxonomy | None":
        """Returns a model's tree, if it has one."""
        tree = spec.get("tree")
        return cls(spec["classes"], tree["parents"], tree["aliases"]) if tree else None

    def to_spec(self, with_boxes: Sequence[int] | None = None) -> dict[str, Any]:
        """Returns the tree as a model stores it, with the nodes trained on boxes if known."""
        aliases = [list(pair) for pair in self.aliases]
        return {"parents": self.parents, "aliases": aliases, "with_boxes": with_boxes}

    def nodes_of(self, classes: Iterable[str]) -> list[int]:
        """Returns each class's node, matched by alias or name, or else by name ignoring case."""
        exact = {name: node for node, name in enumerate(self.names)} | dict(self.aliases)
        folded = Counter(name.casefold() for name in exact)
        caseless = {n.casefold(): node for n, node in exact.items() if folded[n.casefold()] == 1}
        nodes = {name: exact.get(name, caseless.get(name.casefold(), -1)) for name in classes}
        if missing := [name for name, node in nodes.items() if node < 0]:
            similar = [name for name in self.names if name.startswith(f"{missing[0]} (")]
            raise UserError(
                f"The tree has no node for {', '.join(map(repr, missing[:20]))}. Add them to it, "
                f"or name their nodes in a .map file. {suggest(missing[0], similar or self.names)}"
            )
        return list(nodes.values())

    def relabel(self, samples: Samples) -> Samples:
        """Returns the samples with nodes as labels. Every class in use must be in the tree."""
        names = [samples.classes[label] for label in samples.used_labels]
        nodes = self.nodes_of(names)
        lookup = np.full(len(samples.classes) + 1, -1, np.int32)
        lookup[samples.used_labels] = nodes
        category_ids = {
            self.names[node]: samples.category_ids[name]
            for name, node in zip(names, nodes, strict=True)
            if name in samples.category_ids
        }
        return dataclasses.replace(
            samples,
            classes=tuple(self.names),
            labels=lookup[samples.labels],
            image_labels=lookup[samples.image_labels],
            category_ids=category_ids,
        )

    def with_map(self, path: Path, classes: Sequence[str]) -> "Taxonomy":
        """Adds aliases from darknet's .map file, whose line d is the node of class d."""
        lines = read_lines(path)
        if len(lines) != len(classes):
            raise UserError(
                f"{path} has {len(lines)} lines, but the data has {len(classes)} classes."
            )
        for number, line in lines:
            if not line.isdecimal() or int(line) >= len(self.names):
                raise UserError(
                    f"{path}, line {number}: {line!r} is not one of the {len(self.names)} nodes."
                )
        pairs = [(name, int(line)) for name, (_, line) in zip(classes, lines, strict=True)]
        return self._replace(aliases=[*self.aliases, *pairs])


def read_tree(path: Path, concepts: Sequence[str] = (), names: Path | None = None) -> Taxonomy:
    """Reads a file of one of three kinds, by its suffix.

    .yaml is nested names. .tree is darknet's, with display names from `names` or from the .names
    file beside it. .txt is a graph with "parent child" on each line, as in ImageNet's
    wordnet.is_a.txt, from which the tree over `concepts` is built.
    """
    if not path.is_file():
        raise UserError(f"{path}: no such tree file.")
    try:
        match path.suffix.lower():
            case ".yaml" | ".yml":
                return from_nested(read_yaml(path, kind=_PairsLoader))
            case ".tree":
                return _read_darknet(path, names or path.with_suffix(".names"))
            case ".txt":
                return from_hypernyms(_read_graph(path), concepts)
            case _:
                raise UserError("a tree's file must end in .yaml, .tree or .txt.")
    except UserError as error:
        if str(error).startswith(str(path)):
            raise
        raise UserError(f"{path}: {error}") from error


class _PairsLoader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        # As a list, since a dictionary would silently drop the first of two equal keys.
        return [{key: value} for key, value in self.construct_pairs(node, deep=True)]


def from_nested(nested: Any) -> Taxonomy:
    """Builds a tree from nested mappings and lists of names, like {"animal": ["cat", "dog"]}."""

    def children(value: Any) -> list[tuple[str, Any]]:
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, list | tuple):
            return [pair for item in value for pair in children(item)]
        return [] if value in (None, "", "~", "null") else [(value, None)]

    parents: dict[str, int] = {}
    pending = [(name, subtree, -1) for name, subtree in children(nested)]
    for name, subtree, parent in pending:  # Breadth first, as darknet needs adjacent siblings.
        if (name := str(name).strip()) in parents:
            raise _repeated_error(name)
        pending += [(child, descendants, len(parents)) for child, descendants in children(subtree)]
        parents[name] = parent
    return _checked_tree(list(parents), list(parents.values()))


def from_hypernyms(hypernyms: Mapping[str, Sequence[str]], concepts: Sequence[str]) -> Taxonomy:
    """Builds YOLO9000's WordTree over `concepts`, given each name's parents in a graph.

    Concepts with one path to a root come first. Each of the others then takes the path that adds
    the fewest edges, and the first of those on a tie.
    """
    known = {*hypernyms, *(parent for parents in hypernyms.values() for parent in parents)}
    if unknown := [concept for concept in concepts if concept not in known]:
        raise UserError(f"the graph lacks {', '.join(map(repr, unknown[:20]))}.")
    path_counts: dict[str, int] = {}
    for name in _sort_nodes(hypernyms):
        path_counts[name] = sum(path_counts[parent] for parent in hypernyms.get(name, ())) or 1

    children: dict[str, dict] = {}  # The nested children of each node in the tree.
    roots: dict[str, dict] = {}
    for concept in sorted(concepts, key=lambda name: path_counts[name] > 1):

        @functools.cache
        def shortest_path(name: str) -> tuple[str, ...]:
            """Returns the shortest path to `name` from a node in the tree, or from a root."""
            if name in children or not hypernyms.get(name):
                return (name,)
            paths = map(shortest_path, hypernyms[name])
            return *min(paths, key=lambda path: (len(path), path[0] not in children)), name

        first, *rest = shortest_path(concept)
        if first not in children:
            children[first] = roots[first] = {}
        for parent, child in zip([first, *rest], rest, strict=False):
            children[child] = children[parent][child] = {}
    return from_nested(roots)


def _sort_nodes(hypernyms: Mapping[Any, Iterable[Any]], names: Sequence[str] = ()) -> list[Any]:
    try:
        return list(graphlib.TopologicalSorter(hypernyms).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(names[node] if names else node for node in error.args[1])
        raise UserError(f"there is a cycle: {cycle}.") from error


def _checked_tree(names: list[str], parents: list[int]) -> Taxonomy:
    if not names:
        raise UserError("the tree has no nodes.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise _repeated_error(repeated[0])
    _sort_nodes({node: [parent] for node, parent in enumerate(parents) if parent >= 0}, names)
    return Taxonomy(names, parents, [])


def _repeated_error(name: str) -> UserError:
    return UserError(
        f"{name!r} is in the tree more than once. A node has one parent, and no cycle."
    )


def _read_graph(path: Path) -> dict[str, list[str]]:
    hypernyms: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        pair = line.split("\t") if "\t" in line else line.split()
        if len(pair) != 2:
            raise UserError(f"line {number} should be a parent and a child, but is {line!r}.")
        hypernyms.setdefault(pair[1].strip(), []).append(pair[0].strip())
    return hypernyms


def _read_darknet(path: Path, names_file: Path) -> Taxonomy:
    lines, ids, parents = read_lines(path), [], []
    for number, line in lines:
        *name, parent = line.rsplit(maxsplit=1)
        if not name or not (parent == "-1" or (parent.isdecimal() and int(parent) < len(lines))):
            raise UserError(
                f"line {number}, {line!r}, has no known parent. Each line is a name, then its "
                f"parent's line counted from 0 (up to {len(lines) - 1}), or -1 for a root."
            )
        ids.append(name[0])
        parents.append(int(parent))
    tree = _checked_tree(ids, parents)
    if not names_file.is_file():
        return tree
    titles = [line for _, line in read_lines(names_file)]
    if len(titles) != len(ids):
        raise UserError(f"it has {len(ids)} nodes, but {names_file} has {len(titles)} names.")
    counts = Counter(titles)
    names = [
        name if counts[name] == 1 else f"{name} ({id_})"
        for name, id_ in zip(titles, ids, strict=True)
    ]
    aliases = [(id_, node) for node, id_ in enumerate(ids) if id_ != names[node]]
    return Taxonomy(names, parents, aliases)
