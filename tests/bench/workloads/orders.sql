CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, price REAL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 120000)
INSERT INTO orders
SELECT i, i * 7919 % 5003, printf('item-%x', i * 104729 % 20011), i * 31 % 997 / 4.0 FROM n;
CREATE INDEX by_item ON orders (item);
SELECT customer, count(*), sum(price) FROM orders GROUP BY customer ORDER BY 3 DESC, 1 LIMIT 20;
SELECT count(*) FROM orders a JOIN orders b USING (item) WHERE a.price < b.price;
