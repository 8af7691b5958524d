-- The version of the inference code that made a prediction. Format 1 holds only version 1.
ALTER TABLE predictions ADD inference_version INTEGER DEFAULT 1;
ALTER TABLE predictions ALTER inference_version DROP DEFAULT;

-- The version that a round keeps using after an upgrade. NULL is the version that its model file states.
ALTER TABLE rounds ADD inference_version INTEGER;
UPDATE rounds SET inference_version = 1;
