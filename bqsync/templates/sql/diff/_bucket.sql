{# The first bits of a row's hash. With `by_key` the first 36 are the key's, so that both
   versions of a changed row are in one bucket. #}
{% macro bucket(bits, by_key) %}
{% set position = "(((key_hash >> 28) << 28) | (row_hash & 268435455))" if by_key else "row_hash" %}
({{ position }} >> {{ 64 - bits }})
{%- endmacro %}
