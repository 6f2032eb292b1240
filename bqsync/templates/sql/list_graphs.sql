SELECT property_graph_name AS name
FROM {{ dataset | identifier }}.INFORMATION_SCHEMA.PROPERTY_GRAPHS
