EXPORT DATA OPTIONS (
  uri = {{ uri | string }},
  format = 'AVRO',
  compression = 'DEFLATE',
  use_avro_logical_types = TRUE,
  overwrite = TRUE
) AS
{{ select }}
