-- The site to whose patients the account is confined. NULL: it may see every site.
ALTER TABLE accounts ADD site TEXT;
