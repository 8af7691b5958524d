-- Clinical variables, such as eGFR. Names are unique without regard to case.
CREATE TABLE clinical_variables (
    variable TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('number', 'category', 'date')),
    unit TEXT
);

-- One row for each biopsy and variable that has a value, in the column that the variable's kind names.
CREATE TABLE clinical_values (
    biopsy_id INTEGER NOT NULL,
    variable TEXT NOT NULL,
    number DOUBLE,
    censoring TEXT CHECK (censoring IN ('<', '>')),  -- `number` is a limit: ">60" is '>' and 60
    category TEXT,
    date DATE
);

-- How the columns of a sheet are read. `layout` is a digest of the set of its headings.
CREATE TABLE sheet_mappings (
    layout TEXT NOT NULL,
    columns JSON NOT NULL,
    saved_at TIMESTAMP NOT NULL DEFAULT utc_now()
);
