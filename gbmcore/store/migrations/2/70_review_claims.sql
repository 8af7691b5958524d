-- The image that each reader has open for review. It reserves the image until their first verdict does.
CREATE TABLE review_claims (
    reader TEXT PRIMARY KEY,
    image_id INTEGER NOT NULL,
    expires_at TIMESTAMP NOT NULL
);
