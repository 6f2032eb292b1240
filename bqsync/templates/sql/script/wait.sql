BEGIN
  -- Wait, since a table takes only {{ updates }} updates in {{ seconds }} seconds.
  DECLARE resume_at TIMESTAMP DEFAULT TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL {{ seconds + 1 }} SECOND);
  WHILE CURRENT_TIMESTAMP() < resume_at DO
  END WHILE;
END
