"""Ways into the JSON that the commands print. Names in shop.sales are made bare."""


def by_name(items):
    return {item["name"].removeprefix("shop.sales."): item for item in items}


def edges(document):
    return {
        tuple(edge[end].removeprefix("shop.sales.") for end in ("source", "target")): edge
        for edge in document["edges"]
    }


def column_pairs(edge):
    return [(column["source"], column["target"]) for column in edge["columns"]]
